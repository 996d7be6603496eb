// SPDX-License-Identifier: GPL-2.0

//! A scripted target on loopback. In its texts, a space stands for the zero after a pair.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub const LOGIN: u8 = 0x03;
pub const TEXT: u8 = 0x04;

#[derive(Clone)]
pub struct Pdu {
    pub header: [u8; 48],
    pub text: String,
}

impl Pdu {
    pub fn opcode(&self) -> u8 {
        self.header[0] & 0x3f
    }

    pub fn is_in_security_stage(&self) -> bool {
        self.opcode() == LOGIN && self.header[1] & 0x0c == 0
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        let mut pairs = self.text.split(' ');
        pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.header[at..at + 4].try_into().unwrap())
    }

    pub fn with(mut self, at: usize, bytes: &[u8]) -> Self {
        self.header[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    /// A correct response, which agrees to the request's flags.
    pub fn reply(&self, text: &str) -> Self {
        let expected = self.word(24) + u32::from(self.header[0] & 0x40 == 0);
        let numbers = [self.word(28), expected, expected + 8].map(u32::to_be_bytes);
        let reply = Self {
            header: [0; 48],
            text: text.into(),
        }
        .with(0, &[self.opcode() | 0x20, self.header[1]])
        .with(8, &self.header[8..20])
        .with(24, &numbers.concat());
        match self.opcode() {
            LOGIN => reply.with(14, &[0, 1]),
            TEXT => reply.with(20, &[0xff; 4]),
            _ => reply,
        }
    }

    /// A Login Response that refuses or redirects.
    pub fn status(&self, status: u16, text: &str) -> Self {
        self.reply(text)
            .with(1, &[0])
            .with(36, &status.to_be_bytes())
    }

    fn read(stream: &mut TcpStream) -> io::Result<Self> {
        let mut header = [0; 48];
        stream.read_exact(&mut header)?;
        let length = u32::from_be_bytes([0, header[5], header[6], header[7]]) as usize;
        let mut data = vec![0; length.next_multiple_of(4)];
        stream.read_exact(&mut data)?;
        let text = String::from_utf8_lossy(&data[..length]).replace('\0', " ");
        Ok(Self { header, text })
    }

    fn write(self, stream: &mut TcpStream) -> io::Result<()> {
        let mut data = self.text.replace(' ', "\0").into_bytes();
        let header = self.with(4, &(data.len() as u32).to_be_bytes()).header;
        data.resize(data.len().next_multiple_of(4), 0);
        stream.write_all(&[&header[..], &data].concat())
    }
}

pub struct Target {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Pdu>>>,
}

impl Target {
    /// The script answers each request, or closes the connection by returning nothing.
    pub fn new(mut script: impl FnMut(&Pdu) -> Option<Pdu> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let requests = this.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                while let Ok(request) = Pdu::read(&mut stream) {
                    requests.lock().unwrap().push(request.clone());
                    if script(&request).is_none_or(|reply| reply.write(&mut stream).is_err()) {
                        break;
                    }
                }
            }
        });
        this
    }

    pub fn requests(&self) -> Vec<Pdu> {
        self.requests.lock().unwrap().clone()
    }

    /// The values that a key has had in the requests so far.
    pub fn values(&self, key: &str) -> Vec<String> {
        let value = |request: &Pdu| request.value(key).map(String::from);
        self.requests().iter().filter_map(value).collect()
    }
}
