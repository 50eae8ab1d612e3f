//! Answers users' queries for an app's pods, Events and logs, and carries their commands and forwarded ports.
//!
//! | File | Job |
//! | --- | --- |
//! | `worker` | The thread on which queries run, which exists only while one is open |
//! | `call` | One query's connection to the hub |
//! | `app_reader` | Checks that the app may be looked into, and finds its pods |
//! | `ownership` | Decides whether a pod is the app's |
//! | `pod`, `selection` | What a pod's status says, and which pods a query means |
//! | `events`, `logs`, `exec`, `port` | The answers |
//! | `member_api`, `channels`, `reply` | Requests and WebSockets to the API server, and output to the hub |

mod app_reader;
mod call;
mod channels;
mod events;
mod exec;
mod logs;
mod member_api;
mod ownership;
mod pod;
mod port;
mod reply;
mod selection;
mod worker;

pub(crate) use app_reader::AccessHost;
pub(crate) use ownership::OwnObjects;
pub(crate) use worker::AccessWorker;
