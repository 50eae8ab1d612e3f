//! Assembles one cluster's log chunks into lines, and remembers how far each container has been read.
//!
//! A query that is resumed starts again at a whole second, so the lines that were already printed are dropped here.

use std::{collections::HashMap, sync::Arc};

use flotilla_proto::grpc::wire::{LogChunk, LogPosition};
use jiff::Timestamp;

/// The most bytes of unfinished lines that one cluster may have waiting. Past it, a line is passed on in pieces.
const MAX_HELD_BYTES: usize = 1024 * 1024;
/// A piece is at least this long, so that the first one holds the whole timestamp.
const MIN_PIECE_BYTES: usize = 1024;
/// Past this many containers, the one that has been quiet for longest is forgotten.
const MAX_CONTAINERS: usize = 256;
/// Kubernetes allows no longer name for a pod or a container.
const MAX_NAME_BYTES: usize = 253;
const MAX_TIMESTAMP_BYTES: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub cluster: String,
    pub pod: String,
    pub container: String,
    /// Another container of this pod has been seen, so the pod's name does not tell them apart.
    pub shares_pod: bool,
}

/// Lines of one container. Only the last can be unfinished, when it is very long or the log ends with it.
pub struct Lines {
    pub source: Arc<Source>,
    pub bytes: Vec<u8>,
    /// An unfinished line will not be continued.
    pub is_last: bool,
}

/// What is done with the time at the start of each line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Times {
    /// The query will not be resumed, so the lines are passed on as they are.
    Ignore,
    TrackAndKeep,
    TrackAndStrip,
}

pub struct LineAssembler {
    cluster: String,
    times: Times,
    containers: HashMap<(String, String), ContainerLog>,
    chunk_count: u64,
}

struct ContainerLog {
    source: Arc<Source>,
    /// The value of `chunk_count` at its latest chunk.
    last_heard: u64,
    held: Vec<u8>,
    /// The line whose first pieces have been handled.
    current: Option<CurrentLine>,
    position: Position,
}

struct CurrentLine {
    time: Option<Timestamp>,
    is_repeat: bool,
    /// How many of its bytes have been handled.
    offset: usize,
    /// How many of its bytes to leave out: its timestamp, or what an earlier read has printed.
    skip: usize,
}

/// Lines can share a time, and those of stdout and stderr can be slightly out of order. So a place in a log is the
/// latest time so far, and a count of the lines from the first that had it.
#[derive(Default)]
struct Position {
    latest: Option<Timestamp>,
    lines_from_latest: usize,
    /// While a new read catches up, how many of `lines_from_latest` it has repeated.
    repeated: Option<usize>,
    /// The time of a long line that was interrupted, and how many of its bytes were printed.
    interrupted: Option<(Timestamp, usize)>,
}

impl Position {
    fn is_repeat(&mut self, time: Timestamp) -> bool {
        let (Some(repeated), Some(latest)) = (&mut self.repeated, self.latest) else { return false };
        if time > latest || *repeated == self.lines_from_latest {
            self.repeated = None;
            return false;
        }
        *repeated += usize::from(*repeated > 0 || time == latest);
        true
    }

    fn advance(&mut self, time: Timestamp) {
        if Some(time) > self.latest {
            (self.latest, self.lines_from_latest) = (Some(time), 0);
        }
        self.lines_from_latest += 1;
        self.repeated = None;
    }
}

impl LineAssembler {
    pub fn new(cluster: &str, times: Times) -> Self {
        Self { cluster: cluster.into(), times, containers: HashMap::new(), chunk_count: 0 }
    }

    /// Returns what is ready to print. That can include the unfinished line of a container that is forgotten.
    pub fn push(&mut self, chunk: LogChunk) -> Vec<Lines> {
        let LogChunk { mut pod, mut container, data, is_last } = chunk;
        for name in [&mut pod, &mut container] {
            if name.len() > MAX_NAME_BYTES {
                *name = name.chars().take(MAX_NAME_BYTES).collect();
            }
        }
        let key = (pod, container);
        let mut ready = Vec::new();
        if self.containers.len() >= MAX_CONTAINERS && !self.containers.contains_key(&key) {
            ready.extend(self.forget_quietest());
        }
        let held_by_all: usize = self.containers.values().map(|container| container.held.len()).sum();
        let shares_pod = self.containers.keys().any(|(pod, _)| *pod == key.0);
        let container = self.containers.entry(key).or_insert_with_key(|(pod, container)| {
            let (cluster, pod, container) = (self.cluster.clone(), pod.clone(), container.clone());
            ContainerLog {
                source: Arc::new(Source { cluster, pod, container, shares_pod }),
                last_heard: 0,
                held: Vec::new(),
                current: None,
                position: Position::default(),
            }
        });
        self.chunk_count += 1;
        container.last_heard = self.chunk_count;
        let room = MAX_HELD_BYTES.saturating_sub(held_by_all - container.held.len()).max(MIN_PIECE_BYTES);
        ready.extend(container.push(&data, is_last, room, self.times));
        ready
    }

    fn forget_quietest(&mut self) -> Option<Lines> {
        let key = self.containers.iter().min_by_key(|(_, container)| container.last_heard)?.0.clone();
        self.containers.remove(&key)?.push(&[], true, 0, self.times)
    }

    /// Returns the unfinished lines, when nothing more will be read.
    pub fn finish(&mut self) -> Vec<Lines> {
        self.containers
            .values_mut()
            .filter_map(|container| container.push(&[], true, 0, self.times))
            .collect()
    }

    /// Prepares for a new query, and returns where it must start. It will send the unfinished lines again.
    pub fn resume(&mut self) -> Vec<LogPosition> {
        let resume = |container: &mut ContainerLog| {
            let position = &mut container.position;
            container.held = Vec::new();
            position.repeated = Some(0);
            if let Some(CurrentLine { time: Some(time), is_repeat: false, offset, skip }) =
                container.current.take()
            {
                position.interrupted = Some((time, offset.max(skip)));
            }
            let time = position.latest.or(position.interrupted.map(|(time, _)| time))?;
            let Source { pod, container, .. } = &*container.source;
            Some(LogPosition { pod: pod.clone(), container: container.clone(), time: time.to_string() })
        };
        self.containers.values_mut().filter_map(resume).collect()
    }
}

impl ContainerLog {
    fn push(&mut self, data: &[u8], is_last: bool, room: usize, times: Times) -> Option<Lines> {
        let whole_lines = data.iter().rposition(|&byte| byte == b'\n').map_or(0, |index| index + 1);
        let rest = data.len() - whole_lines + if whole_lines == 0 { self.held.len() } else { 0 };
        let must_flush = is_last || rest > room;
        if whole_lines == 0 && !must_flush {
            self.held.extend_from_slice(data);
            return None;
        }
        let (ready, rest) = data.split_at(if must_flush { data.len() } else { whole_lines });
        let mut bytes = std::mem::replace(&mut self.held, rest.into());
        bytes.extend_from_slice(ready);
        if times != Times::Ignore {
            bytes = self.track(&bytes, is_last, times);
        }
        (is_last || !bytes.is_empty()).then(|| Lines { source: self.source.clone(), bytes, is_last })
    }

    /// Moves the position past these lines, and returns what is new in them.
    fn track(&mut self, bytes: &[u8], is_last: bool, times: Times) -> Vec<u8> {
        let mut new = Vec::with_capacity(bytes.len());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = self.current.get_or_insert_with(|| start_line(piece, &mut self.position, times));
            if !line.is_repeat {
                new.extend_from_slice(piece.get(line.skip.saturating_sub(line.offset)..).unwrap_or_default());
            }
            line.offset += piece.len();
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        if is_last {
            self.end_line();
            // The agent may read this container again, from a time that it has already sent.
            self.position.repeated = Some(0);
        }
        new
    }

    fn end_line(&mut self) {
        if let Some(CurrentLine { time: Some(time), is_repeat: false, .. }) = self.current.take() {
            self.position.advance(time);
        }
    }
}

fn start_line(piece: &[u8], position: &mut Position, times: Times) -> CurrentLine {
    let mut line = CurrentLine { time: None, is_repeat: false, offset: 0, skip: 0 };
    // The kubelet's own complaints, such as about a log that is gone, have no time.
    let Some((time, length)) = leading_time(piece) else { return line };
    line.time = Some(time);
    line.is_repeat = position.is_repeat(time);
    if times == Times::TrackAndStrip {
        line.skip = length;
    }
    if let Some((_, printed)) = position.interrupted.take_if(|(cut, _)| !line.is_repeat && *cut == time) {
        line.skip = printed;
    }
    line
}

/// Returns the time that a line starts with, and its length with the space after it.
fn leading_time(line: &[u8]) -> Option<(Timestamp, usize)> {
    let space = line.iter().take(MAX_TIMESTAMP_BYTES).position(|&byte| byte == b' ')?;
    Some((str::from_utf8(&line[..space]).ok()?.parse().ok()?, space + 1))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn push(assembler: &mut LineAssembler, pod: &str, data: &[u8], is_last: bool) -> Vec<u8> {
        let chunk =
            LogChunk { pod: pod.into(), container: "web".into(), data: data.to_vec().into(), is_last };
        assembler.push(chunk).into_iter().flat_map(|lines| lines.bytes).collect()
    }

    #[test]
    fn a_line_waits_for_its_end_while_other_pods_go_on() {
        let mut assembler = LineAssembler::new("a", Times::Ignore);
        assert_eq!(push(&mut assembler, "p", b"one\ntw", false), b"one\n");
        assert_eq!(push(&mut assembler, "q", b"\xff\n", false), b"\xff\n");
        assert_eq!(push(&mut assembler, "p", b"o\nthree", true), b"two\nthree");
    }

    #[test]
    fn endless_lines_from_endless_pods_take_bounded_memory_and_lose_nothing() {
        let mut assembler = LineAssembler::new("a", Times::Ignore);
        let mut printed = 0;
        for index in 0..600 {
            printed += push(&mut assembler, &format!("p{}", index / 2), &[b'x'; 20_000], false).len();
            let held: usize = assembler.containers.values().map(|container| container.held.len()).sum();
            assert!(held <= MAX_HELD_BYTES && assembler.containers.len() <= MAX_CONTAINERS);
        }
        printed += assembler.finish().iter().map(|lines| lines.bytes.len()).sum::<usize>();
        assert_eq!(printed, 600 * 20_000);
    }

    #[test]
    fn a_long_line_that_was_interrupted_goes_on_where_it_stopped() {
        let mut assembler = LineAssembler::new("a", Times::TrackAndStrip);
        let text = "x".repeat(MAX_HELD_BYTES);
        let start = format!("2027-01-05T12:00:00.5Z {text}");
        assert!(push(&mut assembler, "p", start.as_bytes(), false) == text.as_bytes());
        assert_eq!(assembler.resume()[0].time, "2027-01-05T12:00:00.5Z");
        assert_eq!(push(&mut assembler, "p", format!("{start}end\n").as_bytes(), false), b"end\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// The log has lines that share a time, and lines that are out of order within a second.
        #[test]
        fn interruptions_neither_repeat_nor_lose_a_line(
            steps in prop::collection::vec((0..2_i64, 0..3_i64), 1..30),
            cuts in prop::collection::vec(0..400_usize, 0..5),
            chunk_size in 1..90_usize,
        ) {
            let mut second = 1_800_000_000;
            let log: Vec<_> = steps.iter().enumerate().map(|(index, (step, millis))| {
                second += step;
                (Timestamp::from_millisecond(second * 1000 + millis).unwrap(), format!("line {index}\n"))
            }).collect();
            let mut assembler = LineAssembler::new("a", Times::TrackAndStrip);
            let mut printed = Vec::new();
            for cut in cuts.into_iter().chain([usize::MAX]) {
                let since = assembler.resume().first().map_or(0, |from| from.time.parse::<Timestamp>().unwrap().as_second());
                let sent = log.iter().filter(|(time, _)| time.as_second() >= since);
                let sent: String = sent.map(|(time, text)| format!("{time} {text}")).collect();
                for chunk in sent.as_bytes()[..cut.min(sent.len())].chunks(chunk_size) {
                    printed.extend(push(&mut assembler, "p", chunk, false));
                }
            }
            prop_assert_eq!(String::from_utf8(printed).unwrap(), log.into_iter().map(|(_, text)| text).collect::<String>());
        }
    }
}
