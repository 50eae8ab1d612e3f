//! The body of a message in each format. None uses an element in which the receiver looks for markup or mentions.
//!
//! A notification's texts have at most 512 bytes each. Even with every byte escaped, that is within Slack's 3,000
//! characters for a text, Teams' 28 KB for a message, and the 64 KB that CloudEvents are always forwarded at.

use std::time::Duration;

use flotilla_crds::NotifyFormat;
use flotilla_planner::Notification;
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) struct Message {
    pub content_type: &'static str,
    pub body: String,
    /// How long to wait before the target's next message, to stay within the receiver's rate limit.
    pub pause: Duration,
}

impl Message {
    /// `id` must be unique to the notification.
    pub fn new(notification: &Notification, format: NotifyFormat, id: u128, time: Timestamp) -> Self {
        let (content_type, body, pause_millis) = match format {
            NotifyFormat::Slack => ("application/json", slack(notification), 1000),
            NotifyFormat::Teams => ("application/json", teams(notification), 250),
            NotifyFormat::CloudEvents => {
                ("application/cloudevents+json; charset=utf-8", cloud_event(notification, id, time), 0)
            }
        };
        Self { content_type, body: body.to_string(), pause: Duration::from_millis(pause_millis) }
    }
}

/// Returns the paragraphs of a chat message. Slack refuses an empty one.
fn paragraphs(notification: &Notification) -> impl Iterator<Item = String> {
    let Notification { title, message, clusters, command, .. } = notification;
    let clusters = clusters.as_ref().map(|clusters| format!("Clusters: {clusters}")).unwrap_or_default();
    [title.clone(), message.clone(), clusters, format!("Next: {command}")]
        .into_iter()
        .filter(|text| !text.is_empty())
}

fn slack(notification: &Notification) -> Value {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let section = |text: String| json!({"type": "section", "text": {"type": "plain_text", "text": escape(&text), "emoji": false}});
    json!({
        // Slack shows this in place of the blocks in a desktop or phone alert.
        "text": escape(&notification.title),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": paragraphs(notification).map(section).collect::<Value>(),
    })
}

fn teams(notification: &Notification) -> Value {
    let block = |(index, text): (usize, String)| {
        // A TextRun has no Markdown, but it does expand {{DATE(...)}} and {{TIME(...)}}.
        let text = text.replace("{{DATE", "{{ DATE").replace("{{TIME", "{{ TIME");
        let weight = if index == 0 { "bolder" } else { "default" };
        json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]})
    };
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": paragraphs(notification).enumerate().map(block).collect::<Value>(),
    });
    json!({
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card}],
    })
}

fn cloud_event(notification: &Notification, id: u128, time: Timestamp) -> Value {
    let Notification { app, event, reason, revision, title, message, clusters, command, .. } = notification;
    json!({
        "specversion": "1.0",
        "id": format!("{id:032x}"),
        "source": format!("/apis/flotilla.dev/v1alpha1/namespaces/{}/webapps", app.namespace),
        "subject": &*app.name,
        "type": format!("dev.flotilla.webapp.{event}"),
        "time": time,
        "datacontenttype": "application/json",
        "data": {
            "namespace": &*app.namespace,
            "app": &*app.name,
            "revision": revision,
            "reason": reason.as_ref(),
            "title": title,
            "message": message,
            "clusters": clusters,
            "command": command,
        },
    })
}
