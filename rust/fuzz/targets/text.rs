// SPDX-License-Identifier: GPL-2.0

//! Parses and writes any login text, and raises the recovery level in it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use proto::{
    login::{Preferences, Upgrade},
    params::Params,
    pdu::{Bhs, LoginResponse},
    text::{number, pairs, Writer},
};

fuzz_target!(|texts: (u8, bool, &[u8], Vec<u8>)| {
    let (max_level, has_several_connections, request, mut response) = texts;

    let parsed: Vec<_> = pairs(request).flatten().collect();
    let mut buffer = vec![0; request.len() + 1];
    let mut writer = Writer::new(&mut buffer);
    for pair in &parsed {
        writer.pair(pair.key, pair.value).unwrap();
        if pair.value.iter().all(u8::is_ascii_digit) {
            assert_eq!(
                number(pair.value),
                String::from_utf8_lossy(pair.value).parse().ok()
            );
        }
    }
    assert_eq!(pairs(&buffer).collect::<Result<Vec<_>, _>>(), Ok(parsed));

    let preferences = Preferences {
        max_level,
        has_several_connections,
        ..Preferences::default()
    };
    let (mut upgrade, mut params) = (Upgrade::new(preferences), Params::default());
    let (mut bhs, mut sent, answer) = (Bhs::default(), [0; 256], response.clone());
    let is_sent = upgrade.handle_request(&mut bhs, request, &mut sent).is_ok();
    let mut shown = Bhs::default();
    upgrade.handle_response(&LoginResponse::parse(&shown), &mut shown, &mut response);
    assert!(shown.data_length() as usize <= answer.len());
    response.truncate(shown.data_length() as usize);
    if max_level == 0 && !has_several_connections {
        assert!(!is_sent || sent[..bhs.data_length() as usize] == *request);
        assert_eq!(response, answer);
    }
    let _ = upgrade.handle_request(&mut bhs, &[], &mut sent);
    upgrade.correct(&mut params);
    assert!(params.recovery_level <= max_level.min(2));
    assert_eq!(params.check(), Ok(()));
});
