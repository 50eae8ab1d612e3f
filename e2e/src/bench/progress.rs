//! Progress messages, since a full run takes minutes.

pub fn log_step(step: &str) {
    eprintln!("{} {step}", jiff::Timestamp::now().strftime("%T"));
}
