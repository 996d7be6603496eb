// SPDX-License-Identifier: GPL-2.0

//! Saved sessions, policies and imports, which need no driver.

use serde_json::{json, Value};
use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};
use tempfile::TempDir;

/// Every key of the first format. It must stay readable, whole, in every release.
const VERSION_1: &str = include_str!("data/version1.toml");
const CONNECTIONS: &str = include_str!("data/connections.toml");
const POLICY: &str = include_str!("data/policy.toml");
const RECORD: &str = include_str!("data/node_record");
const MINIMAL: &str = "version = 1\nportal = \"san\"\ntarget = \"iqn.a\"\n";

struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(TempDir::new().unwrap());
        for (name, text) in files {
            fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
            fs::write(home.path(name), text).unwrap();
        }
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The exit code, the JSON and the messages.
    fn run(&self, words: &str) -> (i32, Value, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iscsictl"));
        let output = command
            .current_dir(&self.0)
            .args(["--json", "--config=."])
            .args(words.split(' '))
            .output()
            .unwrap();
        let [printed, messages] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            !printed.contains("sesame") && !messages.contains("sesame"),
            "a secret was shown"
        );
        (
            output.status.code().unwrap(),
            serde_json::from_str(&printed).unwrap_or_default(),
            messages,
        )
    }
}

#[test]
fn version_1_opens_whole() {
    let (code, listed, messages) = Home::with(&[("sessions/a.toml", VERSION_1)]).run("saved");
    let mut expected = json!(VERSION_1.parse::<toml::Table>().unwrap());
    let fields = expected.as_object_mut().unwrap();
    fields.remove("version");
    fields["chap"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.ends_with("secret"));
    fields["chap"]["optional"] = json!(false);
    fields.insert("portals".into(), json!([]));
    fields.insert("name".into(), json!("a"));
    fields.insert(
        "url".into(),
        json!("iscsi://[fe80::1%eth0]:3261/iqn.2026-01.org.example:disks"),
    );
    assert_eq!((code, &listed[0]), (0, &expected));
    assert!(messages.contains("chmod 600"));
}

#[test]
fn a_file_without_an_isid_gets_one_from_its_name() {
    let (_, listed, _) = Home::with(&[("sessions/a.toml", MINIMAL)]).run("saved");
    // The SHA-256 of "a" begins with these digits.
    assert_eq!(
        (&listed[0]["isid"], &listed[0]["at_boot"]),
        (&json!("80ca978112ca"), &json!(true))
    );
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_the_others_are_read() {
    for (more, line, cause) in [
        ("at_boot = \"yes\"", 4, "expected a boolean"),
        ("intiator = \"iqn.b\"", 4, "unknown field `intiator`"),
        ("isid = \"00023e000001\"", 4, "begin with 80"),
        ("target = \"iqn.b\"", 4, "duplicate key"),
        ("portals = \"a\"", 4, "expected a sequence"),
        ("portals = [\"me:sesame@a\"]", 4, "credentials"),
        (
            "portals = [\"a\"]\n[settings]\nconnections = 1",
            6,
            "at least 2",
        ),
        (
            "[settings]\nplacement = \"round_robin\"",
            5,
            "`round-robin`",
        ),
        ("at_boot =\u{a0}true", 4, "U+00A0 must be a plain space"),
        ("chap = \"sesame\"", 4, "expected"),
        (
            "[chap]\nname = \"me\"\nsecret = sesame",
            6,
            "invalid string",
        ),
        (
            "[chap]\nname = \"me\"\nsecret = \"sesame\"\ntarget_name = \"it\"",
            4,
            "both",
        ),
        ("\n[settings]\nmax_burst = 100", 6, "range 512 to 16777215"),
        ("[settings]\nmax_burst = \"1M\"", 5, "whole number"),
        ("[settings]\ndata_digest = \"on\"", 5, "`prefer`"),
        ("[settings]\ntransport = \"rdma\"", 5, "`iser`"),
    ] {
        let home = Home::with(&[
            ("sessions/a.toml", &format!("{MINIMAL}{more}\n")),
            ("sessions/b.toml", MINIMAL),
        ]);
        let (code, listed, messages) = home.run("saved");
        assert!(
            messages.contains(&format!("a.toml, line {line}: ")) && messages.contains(cause),
            "{messages}"
        );
        assert_eq!((code, &listed[0]["name"]), (2, &json!("b")));
        assert_eq!(home.run("login iscsi://san/iqn.a").0, 2);
    }
    let later = MINIMAL.replace("version = 1", "new_key = 0\nversion = 2");
    assert!(Home::with(&[("sessions/a.toml", &later)])
        .run("saved")
        .2
        .contains("line 2: this iscsictl reads version 1"));
}

#[test]
fn an_import_saves_privately_and_reports_what_it_left_out() {
    let home = Home::with(&[("nodes/iqn/portal/storage", RECORD)]);
    assert_eq!(home.run("import --dry-run nodes").1[0]["result"], "new");
    assert!(!home.path("sessions").exists());
    let (code, imported, _) = home.run("import nodes");
    let omitted: Vec<_> = imported[0]["omitted"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| [&item["key"], &item["line"]])
        .collect();
    let expected = json!([
        ["iface.tcp_wsf", 9],
        ["node.session.err_timeo.abort_timeout", 19]
    ]);
    assert_eq!((code, json!(omitted)), (0, expected));
    let session = &imported[0]["session"];
    assert_eq!(
        session["settings"],
        json!({ "commands": 256, "data_digest": "prefer", "initial_r2t": false, "recovery_timeout": -1, "scan": false })
    );
    assert_eq!(
        (&session["portal"], &session["interface"]),
        (&json!("[2001:db8::1]:3261"), &json!("eth1"))
    );
    let second = &imported[1]["session"];
    assert_eq!(home.run("saved").1, json!([session, second]));
    assert!(second["isid"] != session["isid"] && imported[0]["keeps_isid"] == false);

    let name = session["name"].as_str().unwrap();
    let file = home.path(&format!("sessions/{name}.toml"));
    assert!(fs::read_to_string(&file)
        .unwrap()
        .contains("secret = \"open # sesame=1\"\nalgorithms = [\"sha256\", \"md5\"]"));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(file.clone()), mode(home.path("sessions"))),
        (0o600, 0o700)
    );

    assert_eq!(home.run("import nodes nodes").1[0]["result"], "unchanged");
    fs::write(
        home.path("nodes/iqn/portal/storage"),
        RECORD.replace("= 256", "= 512"),
    )
    .unwrap();
    assert_eq!(home.run("import nodes").0, 2);
    assert_eq!(
        home.run("import --replace nodes").1[0]["session"]["isid"],
        session["isid"]
    );
    assert_eq!(
        [
            home.run(&format!("forget {name}")).0,
            home.run(&format!("forget {name}")).0
        ],
        [0, 0]
    );
    assert!(!file.exists());
}

#[test]
fn a_record_that_would_be_another_session_is_refused() {
    for (from, to, cause) in [
        ("= tcp", "= bnx2i", "line 7: iface.transport_name"),
        (
            "SHA256,MD5",
            "SHA512",
            "line 17: node.session.auth.chap_algs",
        ),
        ("CRC32C,None", "yes", "line 25"),
        (
            "open # sesame=1",
            "********",
            "line 15: iscsiadm has masked",
        ),
        (
            "password = open # sesame=1",
            "password sesame",
            "line 15: expected `key = value`",
        ),
        ("node.session.auth.password", "#", "password is missing"),
        (
            "# END RECORD",
            "node.name = iqn.b",
            "line 26: a second record",
        ),
    ] {
        let home = Home::with(&[("record", &RECORD.replace(from, to))]);
        let (code, _, messages) = home.run("import record");
        assert!(
            code == 2 && messages.contains(cause) && !home.path("sessions").exists(),
            "{messages}"
        );
    }
    let (code, imported, messages) = Home::with(&[("a", RECORD), ("b", RECORD)]).run("import a b");
    assert!(
        code == 2
            && imported.as_array().unwrap().len() == 2
            && messages.contains("the same session")
    );
}

#[test]
fn an_import_has_the_paths_and_logins_that_open_iscsi_had() {
    let record = |iface: &str, more: &str| {
        let one = RECORD.replace("nr_sessions = 2", "nr_sessions = 1");
        one.replace("= storage", &format!("= {iface}")) + more
    };
    let import = |more: [&str; 2], key: &str| {
        let files = [
            ("a", &*record("a", more[0])),
            ("b", &record("b", more[1])),
            ("policies/p.toml", POLICY),
        ];
        let (code, imported, messages) = Home::with(&files).run("import a b");
        assert_eq!(code, 0, "{messages}");
        json!([0, 1].map(|place| imported[place]["session"].pointer(key)))
    };
    let cards = [
        "iface.hwaddress = 52:54:00:00:00:0A",
        "iface.hwaddress = 52:54:00:00:00:0b",
    ];
    assert_eq!(
        import(cards, "/interface"),
        json!(["52:54:00:00:00:0a", "52:54:00:00:00:0b"])
    );
    assert_eq!(import(["", ""], "/at_boot"), json!([true, true]));
    assert_eq!(
        import(["node.leading_login = Yes"; 2], "/at_boot"),
        json!([true, false])
    );
    let mutual = "node.session.auth.username_in = you\nnode.session.auth.password_in = yours";
    assert_eq!(import(["", mutual], "/chap/optional"), json!([true, false]));
    assert_eq!(import(["", ""], "/settings/placement")[0], "least-bytes");
}

#[test]
fn an_iser_record_is_saved_as_one_that_the_driver_takes() {
    let import = |transport: &str, commands: &str, first_burst: u32| {
        let record = RECORD
            .replace("= tcp", transport)
            .replace("= 256", commands)
            + &format!("node.session.iscsi.FirstBurstLength = {first_burst}\n");
        let home = Home::with(&[("record", &record)]);
        let (code, imported, messages) = home.run("import record");
        assert_eq!(code, 0, "{messages}");
        let session = imported[0]["session"].clone();
        assert_eq!(home.run("saved").1[0], session);
        let file = home.path(&format!(
            "sessions/{}.toml",
            session["name"].as_str().unwrap()
        ));
        let settings = &session["settings"];
        (
            json!([
                settings["transport"],
                settings["commands"],
                settings["first_burst"],
                session["interface"]
            ]),
            imported[0]["omitted"].to_string(),
            fs::read_to_string(file).unwrap(),
        )
    };
    let (kept, omitted, file) = import("= iser", "= 512", 65536);
    assert_eq!(kept, json!(["iser", 512, 65536, null]));
    assert!(omitted.contains("net_ifacename") && !omitted.contains("cmds_max"));
    assert!(file.ends_with("transport = \"iser\"\n"));

    let (kept, omitted, _) = import("= iser", "= 1024", 262144);
    assert_eq!(kept, json!(["iser", null, null, null]));
    assert!(omitted.contains("cmds_max") && !omitted.contains("FirstBurstLength"));

    let (kept, _, file) = import("= tcp", "= 1024", 262144);
    assert_eq!(kept, json!([null, 1024, 262144, "eth1"]));
    assert!(!file.contains("transport"));

    let link_local = RECORD
        .replace("= tcp", "= iser")
        .replace("2001:db8::1", "fe80::1%eth1");
    let (code, _, messages) = Home::with(&[("record", &link_local)]).run("import record");
    assert!(code == 2 && messages.contains("link-local"), "{messages}");
}

#[test]
fn the_transport_is_a_setting_of_sessions_only() {
    for name in ["tcp", "iser", "auto"] {
        let text = format!("{MINIMAL}[settings]\ntransport = \"{name}\"\n");
        let (code, listed, _) = Home::with(&[("sessions/a.toml", &text)]).run("saved");
        assert_eq!(
            (code, &listed[0]["settings"]),
            (0, &json!({ "transport": name }))
        );
        // Status 5 shows that the flag was accepted, and no login is tried.
        assert_eq!(
            Home::with(&[])
                .run(&format!("login absent --transport {name}"))
                .0,
            5
        );
    }
    for (command, cause) in [
        ("login absent --transport rdma", "tcp, iser, auto"),
        ("policy set iqn.a --transport iser", "unexpected argument"),
    ] {
        let (code, _, messages) = Home::with(&[]).run(command);
        assert!(code == 2 && messages.contains(cause), "{messages}");
    }
}

#[test]
fn a_record_without_algorithms_means_md5() {
    for record in [
        RECORD.replace("node.session.auth.chap_algs", "#"),
        RECORD.replace("SHA256,MD5", "<empty>"),
    ] {
        let (_, imported, _) = Home::with(&[("record", &record)]).run("import record");
        assert_eq!(imported[0]["session"]["chap"]["algorithms"], json!(["md5"]));
    }
}

#[test]
fn a_target_is_declared_mended_in_a_file_or_by_a_flag() {
    let text = format!("{MINIMAL}[settings]\nmended_target = true\n");
    let home = Home::with(&[("sessions/a.toml", &text)]);
    assert_eq!(
        home.run("saved").1[0]["settings"],
        json!({ "mended_target": true })
    );
    // Status 5 shows that the flag has not taken the session's name for its value.
    assert_eq!(home.run("login --mended-target absent").0, 5);
    assert_eq!(home.run("login --mended-target=perhaps absent").0, 2);
}

#[test]
fn letter_case_does_not_matter_in_the_words_of_files_and_flags() {
    let settings = "[settings]\ndata_digest = 'REQUIRE'\nplacement = 'Round-Robin'\n";
    let chap = "[chap]\nname = 'me'\nsecret = 'open sesame!'\nalgorithms = ['SHA3-256']\n";
    let home = Home::with(&[("sessions/a.toml", &format!("{MINIMAL}{settings}{chap}"))]);
    let saved = &home.run("saved").1[0];
    assert_eq!(
        saved["settings"],
        json!({ "data_digest": "require", "placement": "round-robin" })
    );
    assert_eq!(saved["chap"]["algorithms"], json!(["sha3-256"]));
    // Status 5 shows that the flags have been taken.
    let flags = "--header-digest=Prefer --transport=iSER --placement=CPU";
    assert_eq!(home.run(&format!("login {flags} absent")).0, 5);
}

#[test]
fn a_name_cannot_leave_the_folder_or_pass_for_a_number() {
    for name in ["../a", ".a", "5", "session5", "+5"] {
        assert_eq!(
            Home::with(&[]).run(&format!("forget {name}")).0,
            2,
            "{name}"
        );
    }
}

#[test]
fn connections_and_policies_open_whole() {
    let home = Home::with(&[
        ("sessions/a.toml", CONNECTIONS),
        ("policies/a.toml", POLICY),
    ]);
    for (command, text) in [("saved", CONNECTIONS), ("policy list", POLICY)] {
        let (code, listed, _) = home.run(command);
        let expected = json!(text.parse::<toml::Table>().unwrap());
        for key in ["target", "portals", "settings"] {
            assert_eq!((code, &listed[0][key]), (0, &expected[key]));
        }
    }
}

#[test]
fn flags_that_do_not_fit_are_refused_before_anything_is_done() {
    for command in ["login iscsi://san/iqn.a", "policy set iqn.a"] {
        for (flags, cause) in [
            (" --connections 2 --portal a --portal b", "at least 3"),
            (&" --portal a".repeat(16), "15 further portals"),
            (" --portal me:sesame@a", "credentials"),
            (" --connections 17", "1 to 16"),
            (" --erl 3", "0 to 2"),
        ] {
            let (code, _, messages) = Home::with(&[]).run(&format!("{command}{flags}"));
            assert!(code == 2 && messages.contains(cause), "{messages}");
        }
    }
    assert_eq!(
        Home::with(&[])
            .run("policy set iscsi://me:sesame@san/iqn.a")
            .0,
        2
    );
}

#[test]
fn a_bad_policy_is_refused_with_its_line_and_the_others_are_read() {
    for (from, to, cause) in [
        ("erl = 2", "scan = true", "b.toml, line 8: unknown field"),
        ("= 4", "= 2", "b.toml, line 6: the session's own portal"),
        (
            "192.0.2.2:3260",
            "fe80::1%eth0",
            "b.toml, line 3: a policy's portal",
        ),
        ("version = 1", "version = 2", "b.toml, line 1"),
        ("= 30", "= 40", "the same target"),
    ] {
        let home = Home::with(&[
            ("policies/a.toml", POLICY),
            ("policies/b.toml", &POLICY.replace(from, to)),
        ]);
        let (code, listed, messages) = home.run("policy list");
        assert!(code == 2 && messages.contains(cause), "{messages}");
        assert_eq!(listed[0]["settings"]["time_to_retain"], 30);
    }
}

#[test]
fn policies_are_kept_without_the_module() {
    // With it, this would change the machine's policies.
    if std::path::Path::new("/sys/module/iscsi_tcp_rs").exists() {
        return;
    }
    let home = Home::with(&[("policies/mine.toml", POLICY)]);
    let target = "iqn.2026-01.org.example:disks";
    let (code, _, messages) = home.run(&format!("policy set {target} --erl 2 --portal ::1"));
    assert!(code == 0 && messages.contains("policy load"), "{messages}");
    assert_eq!(
        home.run("policy list").1,
        json!([{ "target": target, "portals": ["[::1]:3260"], "settings": { "erl": 2 }, "saved": true, "kernel": "absent" }])
    );
    for (flag, value) in [("--mended-target", true), ("--mended-target=no", false)] {
        assert_eq!(home.run(&format!("policy set {flag} {target}")).0, 0);
        let listed = home.run("policy list").1;
        assert_eq!(listed[0]["settings"], json!({ "mended_target": value }));
    }
    assert_eq!(home.run("policy load").0, 3);
    assert_eq!(home.run("policy set ../a").0, 0);
    assert_eq!(fs::read_dir(home.path("policies")).unwrap().count(), 2);
    for name in [target, target, "../a"] {
        assert_eq!(home.run(&format!("policy remove {name}")).0, 0);
    }
    assert_eq!(home.run("policy list").1, json!([]));
}
