//! `view`: its server through a plain socket, and its page in real browsers. Also the pictures of other commands.

mod browser;
mod pictures;
mod routes;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::*;

struct Viewer {
    _process: Background,
    address: String,
    host: String,
    token: String,
}

#[derive(Debug, serde::Deserialize)]
struct Span {
    row: u64,
    start: u64,
    end: u64,
    what: u64,
    count: u64,
    amount: Value,
    flags: u8,
}

const FIRST_CALL_ROW: u64 = 3;

impl Viewer {
    fn start(sandbox: &Sandbox, arguments: &[&str]) -> Viewer {
        let mut process = Background::start(&mut sandbox.cli_command(&[&["view"], arguments].concat()));
        let address = process.read_line();
        let parts: Vec<_> = address.split('/').map(str::to_owned).collect();
        Viewer { _process: process, address, host: parts[2].clone(), token: parts[3].clone() }
    }

    /// The status and the body.
    fn request(&self, method: &str, path: &str, host: &str) -> (u32, String) {
        let (mut socket, mut answer) = (TcpStream::connect(&self.host).unwrap(), String::new());
        write!(socket, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn get(&self, path: &str) -> (u32, String) {
        self.request("GET", &format!("/{}/{path}", self.token), &self.host)
    }

    #[track_caller]
    fn ask(&self, question: &str) -> Value {
        let (status, body) = self.get(&format!("api/{question}"));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn spans(&self, thread: usize, view: &str) -> Vec<Span> {
        let answer = self.ask(&format!("timeline?threads={thread}&{view}"));
        serde_json::from_value(answer["threads"][thread.to_string()].clone()).unwrap()
    }

    /// One column of the table, by function.
    fn column(&self, key: &str, range: &str) -> Counts {
        let profile = self.ask(&format!("profile?{range}"));
        let rows = profile["functions"].as_array().unwrap().iter();
        rows.map(|row| (profile["names"][row["id"].to_string()].as_str().unwrap().into(), number(&row[key])))
            .collect()
    }

    fn function(&self, name: &str) -> Value {
        self.ask(&format!("function?function={}", self.column("id", "")[name]))
    }
}
