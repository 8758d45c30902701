//! Recordings of the fleet's bus. What is read must be the same once it has been written and read again.
#![no_main]
#![allow(dead_code)]

#[path = "../../fleet/src/observation.rs"]
mod observation;
#[path = "../../fleet/src/tape/zrec.rs"]
mod zrec;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok((header, observations)) = zrec::parse(data) else { return };
    assert!(observations.is_sorted_by_key(|observation| observation.t_us));
    let mut written = Vec::new();
    let mut writer = zrec::Writer::new(&mut written, &header).unwrap();
    observations.iter().for_each(|observation| writer.write(observation).unwrap());
    assert_eq!(zrec::parse(&written).unwrap(), (header, observations));
});
