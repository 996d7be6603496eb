// SPDX-License-Identifier: GPL-2.0

//! `iscsictl discover` against the habits of real targets.

mod target;

use md5::{Digest, Md5};
use std::{fs, process::Command};
use target::{Pdu, Target, LOGIN, TEXT};

const LIST: &str = "TargetName=iqn.a TargetAddress=192.0.2.1:3260,1 ";
const URL: &str = "iscsi://192.0.2.1:3260/iqn.a\n";
const SECRET: &str = "open-sesame-12";
const CHAP: [&str; 2] = ["--chap-name=host", "--chap-secret-file=secret"];

/// The exit code, the output and the messages.
fn discover(target: &Target, flags: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), SECRET).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_iscsictl"))
        .current_dir(&folder)
        .args(["discover", "--initiator=iqn.i", &target.address.to_string()])
        .args(flags)
        .output()
        .unwrap();
    let [printed, messages] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!printed.contains(SECRET) && !messages.contains(SECRET));
    (output.status.code().unwrap(), printed, messages)
}

#[track_caller]
fn assert_found(target: &Target, flags: &[&str]) {
    assert_eq!(discover(target, flags), (0, URL.into(), String::new()));
}

#[track_caller]
fn assert_fails(target: &Target, flags: &[&str], code: i32, cause: &str) {
    let result = discover(target, flags);
    assert!(
        result.0 == code && result.1.is_empty() && result.2.contains(cause),
        "{result:?}"
    );
}

fn listing(request: &Pdu, list: &str) -> Option<Pdu> {
    Some(request.reply(if request.opcode() == TEXT { list } else { "" }))
}

#[test]
fn without_chap_one_request_logs_in_with_only_the_keys_of_a_discovery() {
    let target = Target::new(|request| listing(request, LIST));
    assert_found(&target, &[]);
    let requests = target.requests();
    assert_eq!(
        (requests[0].header[1], requests[0].text.as_str()),
        (
            0x87,
            "InitiatorName=iqn.i SessionType=Discovery MaxRecvDataSegmentLength=262144 \
             HeaderDigest=None,CRC32C DataDigest=None,CRC32C "
        )
    );
    assert_eq!(requests[1].text, "SendTargets=All ");
}

#[test]
fn a_target_that_insists_on_the_security_stage_gets_it() {
    for refusal in [None, Some(0x0200), Some(0x0201), Some(0x0300)] {
        let target = Target::new(move |request| {
            match request.value("InitiatorName").is_some() && !request.is_in_security_stage() {
                true => refusal.map(|status| request.status(status, "")),
                false => listing(request, LIST),
            }
        });
        assert_found(&target, &[]);
        assert_eq!(target.values("AuthMethod"), ["None"]);
    }
}

#[test]
fn a_target_that_closes_on_a_login_without_chap_is_made_to_say_so() {
    let target = Target::new(|request| match request.value("AuthMethod")? {
        "None" => None,
        _ => Some(request.reply("AuthMethod=CHAP ").with(1, &[0])),
    });
    assert_fails(&target, &[], 7, "requires authentication");
}

#[test]
fn a_refusal_is_reported_although_later_attempts_are_only_closed() {
    let target = Target::new(|request| {
        (!request.is_in_security_stage()).then(|| request.status(0x0202, ""))
    });
    assert_fails(&target, &[], 7, "not allowed");
}

#[test]
fn a_silent_target_is_reported_as_such() {
    let target = Target::new(|_| {
        std::thread::sleep(std::time::Duration::from_secs(60));
        None
    });
    assert_fails(&target, &["--timeout=1"], 9, "did not answer in time");
}

#[test]
fn wrong_identifiers_and_numbers_do_no_harm() {
    let faults: [(usize, &[u8]); 7] = [
        // ISID and TSIH.
        (8, &[0; 8]),
        // Initiator Task Tag.
        (16, &[0; 4]),
        // StatSN.
        (24, &[0; 4]),
        // ExpCmdSN and MaxCmdSN: unset, ahead, far off, and a window that never opens.
        (28, &[0; 8]),
        (28, &[0, 0, 0, 2, 0, 0, 0, 2]),
        (28, &[0x77; 8]),
        (28, &[0, 0, 0, 1, 0, 0, 0, 0]),
    ];
    for (at, bytes) in faults {
        let target = Target::new(move |request| {
            let reply = match (request.opcode(), request.text.is_empty()) {
                (TEXT, false) => request.reply(&LIST[..9]).with(1, &[0x40]).with(20, &[0; 4]),
                _ => listing(request, &LIST[9..])?,
            };
            Some(reply.with(at, bytes))
        });
        assert_found(&target, &[]);
    }
}

#[test]
fn a_list_ends_where_there_is_no_tag_to_fetch_more_with() {
    let target = Target::new(|request| match request.opcode() {
        TEXT => Some(request.reply(LIST).with(1, &[0])),
        LOGIN => Some(request.reply("")),
        _ => None,
    });
    assert_found(&target, &[]);
}

#[test]
fn a_list_that_is_never_split_is_taken_up_to_the_limit() {
    let never_split = |count| {
        let list = LIST.repeat(count);
        Target::new(move |request| listing(request, &list))
    };
    let (code, printed, _) = discover(&never_split(10_000), &[]);
    assert!(code == 0 && printed == URL.repeat(10_000));
    assert_fails(&never_split(200_000), &[], 9, "longer than 8388608 bytes");
}

#[test]
fn malformed_entries_are_passed_over_with_a_warning() {
    let long = "n".repeat(256);
    let list = format!(
        "SendTargets=All TargetAddress=192.0.2.9 junk\x1b[H {LIST}TargetAddress=a/b X-a=1 \
         TargetName= TargetAddress=192.0.2.8 TargetName={long} \
         TargetName=iqn.b TargetAddress=2001:db8::1:3261, TargetName TargetAddress=192.0.2.7"
    );
    let (code, printed, messages) =
        discover(&Target::new(move |request| listing(request, &list)), &[]);
    assert_eq!(
        (code, printed),
        (0, format!("{URL}iscsi://[2001:db8::1]:3261/iqn.b\n"))
    );
    assert_eq!(messages.matches("malformed entry").count(), 6, "{messages}");
    assert!(messages.contains(r"junk\u{1b}[H") && !messages.contains(&long));
}

#[test]
fn a_name_stays_text_in_lines_and_in_json() {
    const NAME: &str = "iqn.\x1b[H\u{9b}\u{202e}";
    let target = Target::new(|request| listing(request, &format!("TargetName={NAME} ")));
    let [lines, json] = [&[][..], &["--json"]].map(|flags| discover(&target, flags).1);
    assert!(
        lines.ends_with("/iqn.\\u{1b}[H\\u{9b}\\u{202e}\n"),
        "{lines:?}"
    );
    assert!(json.is_ascii() && !json.contains('\x1b'), "{json:?}");
    let found: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(found[0]["target"], NAME);
}

#[test]
fn the_warnings_are_bounded() {
    let list = "junk ".repeat(1000) + LIST;
    let (_, printed, messages) =
        discover(&Target::new(move |request| listing(request, &list)), &[]);
    assert_eq!((printed.as_str(), messages.lines().count()), (URL, 11));
}

#[test]
fn a_refusal_to_list_is_an_error() {
    let target = Target::new(|request| listing(request, "SendTargets=Reject "));
    assert_fails(&target, &[], 9, "refuses to list");
}

#[test]
fn a_redirect_may_name_a_host() {
    let second = Target::new(|request| listing(request, LIST));
    let to = format!("TargetAddress=localhost:{},1 ", second.address.port());
    let first = Target::new(move |request| Some(request.status(0x0101, &to)));
    assert_found(&first, &["--source=127.0.0.1"]);
}

/// It reads only the first algorithm that it is offered, and knows only MD5.
fn array(secret: &'static str) -> Target {
    let digest = Md5::digest([&[7], secret.as_bytes(), &[1, 2]].concat());
    let proof = format!("0x{}", hex::encode(digest));
    Target::new(move |request| {
        let values = ["AuthMethod", "CHAP_A", "CHAP_R"].map(|key| request.value(key));
        Some(match values {
            [Some("CHAP"), ..] => request.reply("AuthMethod=CHAP "),
            [_, Some(list), _] if list.starts_with('5') => {
                request.reply("CHAP_A=5 CHAP_I=7 CHAP_C=0x0102 ")
            }
            [.., Some(response)] if response == proof => request.reply(""),
            [None, None, None] => listing(request, LIST)?,
            _ => request.status(0x0201, ""),
        })
    })
}

#[test]
fn an_array_that_wants_md5_first_gets_it() {
    let target = array(SECRET);
    assert_found(&target, &CHAP);
    assert_eq!(target.values("CHAP_A"), ["8,6,5,7", "5,8,6,7"]);
}

#[test]
fn md5_is_never_offered_unless_it_is_allowed() {
    let target = array(SECRET);
    let flags = [CHAP[0], CHAP[1], "--chap-algorithms=sha256,sha1"];
    assert_fails(&target, &flags, 7, "authentication failure");
    assert_eq!(target.values("CHAP_A"), ["7,6"]);
}

#[test]
fn a_wrong_secret_is_sent_once() {
    let target = array("another-secret");
    assert_fails(&target, &CHAP, 7, "authentication failure");
    assert_eq!(target.values("CHAP_R").len(), 1);
}

#[test]
fn chap_that_was_asked_for_is_not_given_up() {
    let target = Target::new(|request| Some(request.reply("AuthMethod=None ")));
    assert_fails(&target, &CHAP, 7, "does not use it");
    assert_eq!(target.requests().len(), 1);
}
