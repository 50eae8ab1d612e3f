//! Loopback ports that stay reserved while the program that uses them restarts.

use std::{
    fmt,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
};

use anyhow::{Context, Result};

/// A port that a file lock reserves against other fleets on this machine.
pub struct ReservedPort {
    pub number: u16,
    _lock: File,
}

impl ReservedPort {
    pub fn reserve() -> Result<Self> {
        let locks = crate::tools::cache()?.join("ports");
        fs::create_dir_all(&locks)?;
        let try_one = |_| {
            // This range is below the kernel's ephemeral ports.
            let number = rand::random_range(21_000..23_000);
            let lock = File::create(locks.join(number.to_string())).ok()?;
            lock.try_lock().ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        (0..1000).find_map(try_one).context("found no free port on loopback")
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for ReservedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
