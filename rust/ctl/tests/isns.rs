// SPDX-License-Identifier: GPL-2.0

//! `iscsictl discover --isns` against open-isns's server.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

struct Server {
    process: Child,
    folder: tempfile::TempDir,
    address: String,
}

impl Server {
    fn start(has_default_domain: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let (address, home) = (free.unwrap().to_string(), folder.path().display());
        let settings = format!(
            "SourceName = iqn.admin\nSecurity = 0\nBindAddress = {address}\nServerAddress = {address}\n\
             ControlSocket = {home}/control\nDatabase = {home}/db\nPIDFile = {home}/pid\n\
             DefaultDiscoveryDomain = {}\nSLPRegister = 0\n",
            u8::from(has_default_domain)
        );
        fs::write(folder.path().join("conf"), settings).unwrap();
        let mut server = Command::new("isnsd");
        server.args(["--foreground", "--config", &format!("{home}/conf")]);
        let process = server
            .stderr(Stdio::null())
            .spawn()
            .expect("isnsd is missing");
        let this = Self {
            process,
            folder,
            address,
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(&this.address).is_err() {
            assert!(Instant::now() < deadline, "isnsd does not listen");
            thread::sleep(Duration::from_millis(10));
        }
        this
    }

    fn admin(&self, words: &str) {
        let mut admin = Command::new("isnsadm");
        admin.arg("--config").arg(self.folder.path().join("conf"));
        let said = admin
            .arg("--local")
            .args(words.split(' '))
            .output()
            .unwrap();
        assert!(said.status.success(), "{said:?}");
    }

    fn discover(&self) -> Vec<String> {
        let said = discover(&self.address);
        assert!(said.status.success(), "{said:?}");
        String::from_utf8(said.stdout)
            .unwrap()
            .lines()
            .map(String::from)
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn discover(address: &str) -> Output {
    let mut program = Command::new(env!("CARGO_BIN_EXE_iscsictl"));
    program
        .args([
            "discover",
            "--isns",
            address,
            "--initiator=iqn.2026-01.test:host",
        ])
        .output()
        .unwrap()
}

const ARRAY: &str = "--register entity=array target=iqn.2026-01.test:a portal=192.0.2.1:3260/tcp portal=[2001:db8::1]:3261/tcp";
const URLS: [&str; 2] = [
    "iscsi://192.0.2.1:3260/iqn.2026-01.test:a",
    "iscsi://[2001:db8::1]:3261/iqn.2026-01.test:a",
];

#[test]
fn a_new_initiator_registers_and_sees_the_default_domain() {
    let server = Server::start(true);
    assert!(server.discover().is_empty());
    server.admin(ARRAY);
    assert_eq!(server.discover(), URLS);
}

#[test]
fn only_the_targets_of_its_domains_are_listed() {
    let server = Server::start(false);
    server.admin(ARRAY);
    server.admin("--register entity=other target=iqn.2026-01.test:b portal=192.0.2.2:3260/tcp");
    assert!(server.discover().is_empty());
    server.admin("--dd-register dd-name=ours member-name=iqn.2026-01.test:a member-name=iqn.2026-01.test:host");
    assert_eq!(server.discover(), URLS);
}

#[test]
fn a_long_list_arrives_whole() {
    let server = Server::start(true);
    for array in 0..4 {
        let targets =
            (0..15).map(|it| format!(" target=iqn.2026-01.test:{array}.{it}{}", "x".repeat(150)));
        server.admin(&format!(
            "--register entity=e{array}{} portal=192.0.2.{array}:3260/tcp",
            String::from_iter(targets)
        ));
    }
    assert_eq!(server.discover().len(), 60);
}

#[test]
fn another_kind_of_server_is_named_as_such() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        std::io::Write::write_all(&mut stream, b"SSH-2.0-OpenSSH\r\n").map(|()| stream)
    });
    let said = discover(&address);
    assert_eq!(said.status.code(), Some(9));
    assert!(
        String::from_utf8_lossy(&said.stderr).contains("not an iSNS server"),
        "{said:?}"
    );
    server.join().unwrap().unwrap();
}
