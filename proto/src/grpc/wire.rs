//! The code that is generated from the `.proto` files, and a few additions to it.

tonic::include_proto!("flotilla.v1");

/// Hides the token's secret.
impl std::fmt::Debug for EnrolRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EnrolRequest").finish_non_exhaustive()
    }
}

/// Hides the request's secret.
impl std::fmt::Debug for OpenRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OpenRequest").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Hides the children, which may hold secrets.
impl std::fmt::Debug for Instruction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Instruction").field("app", &self.app).finish_non_exhaustive()
    }
}

impl From<link_request::Message> for LinkRequest {
    fn from(message: link_request::Message) -> Self {
        Self { message: Some(message) }
    }
}

impl From<link_response::Message> for LinkResponse {
    fn from(message: link_response::Message) -> Self {
        Self { message: Some(message) }
    }
}
