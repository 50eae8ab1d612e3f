//! Keeps the place in a followed log, so that a read can be resumed with no line lost or repeated.
//!
//! The kubelet is always asked to start each line with its time. It can resume only from a whole second, so the cursor
//! drops what it has passed on before. One cursor serves all the runs of a container, since each logs later than the last.

use std::io::BufRead;

use jiff::Timestamp;

/// An RFC 3339 time with nanoseconds and an offset, and its space, are no longer than this.
const MAX_STAMP_BYTES: usize = 36;

#[derive(Default)]
pub struct Cursor {
    keeps_stamps: bool,
    /// The time of the last line that was passed on, with its space.
    last_stamp: Vec<u8>,
    /// How much text has been passed on from the consecutive lines that have that time.
    bytes_at_last_stamp: usize,
    /// The output so far ends within a line.
    is_line_open: bool,
    /// Set while a resumed read repeats what has been passed on.
    replay: Option<Replay>,
    state: LineState,
    /// The start of the current line, while it is being read.
    stamp: Vec<u8>,
}

struct Replay {
    until: Timestamp,
    /// How much text with exactly that time is still to be dropped.
    bytes_left: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LineState {
    #[default]
    InStamp,
    Passing,
    /// The line is earlier than the place.
    Dropping,
    /// The line has the time of the place, and may have been passed on in part.
    Replaying,
}

fn parse(stamp: &[u8]) -> Option<Timestamp> {
    str::from_utf8(stamp).ok()?.trim_end().parse().ok()
}

impl Cursor {
    pub fn new(keeps_stamps: bool) -> Self {
        Self { keeps_stamps, ..Self::default() }
    }

    /// Prepares for a new read. Returns the time that it must start at, unless no line has been passed on yet.
    pub fn resume(&mut self) -> Option<Timestamp> {
        self.stamp.clear();
        self.state = LineState::InStamp;
        let until = parse(&self.last_stamp);
        self.replay = until.map(|until| Replay { until, bytes_left: self.bytes_at_last_stamp });
        until
    }

    /// Notes that the user has been told that an unfinished line will not be continued.
    pub fn close_line(&mut self) {
        self.is_line_open = false;
    }

    /// Takes the next bytes of a read, and returns those that the user is to get.
    pub fn advance(&mut self, mut input: &[u8]) -> Vec<u8> {
        let mut output = Vec::with_capacity(input.len());
        while !input.is_empty() {
            if self.state == LineState::InStamp {
                input = self.read_stamp(input, &mut output);
                continue;
            }
            let mut rest = input;
            let length = rest.skip_until(b'\n').unwrap_or(input.len());
            let text = &input[..length];
            self.read_text(text, &mut output);
            if text.ends_with(b"\n") {
                self.state = LineState::InStamp;
            }
            input = &input[length..];
        }
        output
    }

    /// Reads the time at the start of a line, and returns the rest of the input.
    fn read_stamp<'a>(&mut self, input: &'a [u8], output: &mut Vec<u8>) -> &'a [u8] {
        let window = &input[..input.len().min(MAX_STAMP_BYTES - self.stamp.len())];
        let end = window.iter().position(|byte| matches!(byte, b' ' | b'\n'));
        let length = end.map_or(window.len(), |index| index + usize::from(window[index] == b' '));
        self.stamp.extend_from_slice(&window[..length]);
        if end.is_some() || self.stamp.len() == MAX_STAMP_BYTES {
            self.start_line(output);
            self.stamp.clear();
        }
        &input[length..]
    }

    fn start_line(&mut self, output: &mut Vec<u8>) {
        // The kubelet's own complaints have no time. Parsing each line's would be too slow.
        let is_stamp =
            self.stamp.ends_with(b" ") && self.stamp.get(10) == Some(&b'T') && self.stamp[4] == b'-';
        if let Some(replay) = &self.replay {
            match parse(&self.stamp) {
                Some(time) if time < replay.until => return self.state = LineState::Dropping,
                Some(time) if time == replay.until => return self.state = LineState::Replaying,
                Some(_) => self.replay = None,
                // It is no part of the log, and would otherwise be passed on at each try.
                None => return self.state = LineState::Dropping,
            }
        }
        self.state = LineState::Passing;
        if std::mem::replace(&mut self.is_line_open, self.keeps_stamps || !is_stamp) {
            output.push(b'\n');
        }
        if self.keeps_stamps || !is_stamp {
            output.extend_from_slice(&self.stamp);
        }
        if is_stamp && self.stamp != self.last_stamp {
            std::mem::swap(&mut self.stamp, &mut self.last_stamp);
            self.bytes_at_last_stamp = 0;
        }
    }

    fn read_text(&mut self, mut text: &[u8], output: &mut Vec<u8>) {
        if let Some(replay) = &mut self.replay {
            if self.state == LineState::Dropping {
                return;
            }
            let repeated = text.len().min(replay.bytes_left);
            replay.bytes_left -= repeated;
            text = &text[repeated..];
            if text.is_empty() {
                // Up to the end of a line, a repeat leaves nothing unfinished, so all that follows is new.
                if replay.bytes_left == 0 && !self.is_line_open {
                    self.replay = None;
                }
                return;
            }
            self.replay = None;
        }
        if self.keeps_stamps && !self.is_line_open {
            output.extend_from_slice(&self.last_stamp);
        }
        output.extend_from_slice(text);
        self.bytes_at_last_stamp += text.len();
        self.is_line_open = !text.ends_with(b"\n");
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn stamp(tenths: usize) -> String {
        format!("2027-01-01T00:00:{:02}.{}00000000Z ", tenths / 10, tenths % 10)
    }

    #[test]
    fn a_log_arrives_exactly_once_however_its_reads_are_split_and_broken() {
        for seed in 0..1000 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut tenths = 0;
            let mut next_line = |_| {
                tenths += random.random_range(0..3) * 4;
                (stamp(tenths), format!("{}\n", "a b".repeat(random.random_range(0..20))))
            };
            let lines: Vec<_> = (0..12).map(&mut next_line).collect();
            let keeps_stamps = seed % 2 == 0;
            let (mut cursor, mut received) = (Cursor::new(keeps_stamps), Vec::new());
            for is_last_read in [false, false, false, false, true, true] {
                let since = cursor.resume().map_or(0, Timestamp::as_second);
                let served =
                    lines.iter().filter(|(stamp, _)| parse(stamp.as_bytes()).unwrap().as_second() >= since);
                let served: String = served.map(|(stamp, text)| format!("{stamp}{text}")).collect();
                let length = if is_last_read { served.len() } else { random.random_range(0..=served.len()) };
                for chunk in served.as_bytes()[..length].chunks(random.random_range(1..100)) {
                    received.extend(cursor.advance(chunk));
                }
            }
            let expected =
                lines.iter().map(|(stamp, text)| format!("{}{text}", if keeps_stamps { stamp } else { "" }));
            assert_eq!(String::from_utf8(received).unwrap(), expected.collect::<String>(), "seed {seed}");
        }
    }

    #[test]
    fn a_line_without_a_time_is_passed_on_whole() {
        let text = format!("unable to retrieve logs\n\nx\n{}\n", "y".repeat(80));
        assert_eq!(Cursor::new(false).advance(text.as_bytes()), text.as_bytes());
    }

    #[test]
    fn a_line_whose_rest_is_lost_is_not_joined_to_the_next() {
        let mut cursor = Cursor::new(false);
        assert_eq!(cursor.advance(format!("{}half", stamp(1)).as_bytes()), b"half");
        cursor.resume();
        assert_eq!(cursor.advance(format!("{}next\n", stamp(2)).as_bytes()), b"\nnext\n");
    }
}
