//! The flags of `lakesh serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Context, Result, bail, invalid};
use crate::storage::{Fence, Hooks, Stores};

#[derive(Clone, Debug, clap::Args)]
#[command(
    after_help = "LAKESH_AUTH=name:password turns on HTTP Basic, which any address but loopback needs."
)]
pub struct Settings {
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8888", value_parser = address)]
    pub listen: SocketAddr,
    /// A folder, or a prefix in a bucket, that requests may use besides the lake; may be repeated
    #[arg(long, value_name = "DIR")]
    allow: Vec<String>,
    /// Run CLEAN ALL this often, such as 30s, 5m or 1h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub clean_every: Option<Duration>,
    /// Run REFRESH ALL this often
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub refresh_every: Option<Duration>,
    /// For a Stream Load with no timeout header
    #[arg(long, value_name = "DURATION", default_value = "300s", value_parser = duration)]
    pub load_timeout: Duration,
    /// The largest body of a load
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = size)]
    pub max_body: usize,
    /// How many loads and tasks may run at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=200))]
    pub max_loads: u32,
    /// How many other requests may run at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=200))]
    pub max_queries: u32,
}

impl Settings {
    pub fn fence(&self, lake: &str) -> Result<Arc<Fence>> {
        let stores = Stores::new(Hooks::default());
        let mut roots = vec![stores.locate(lake)?];
        for folder in &self.allow {
            let location = stores.locate(folder).context(|| "--allow")?;
            if location.on_disk().is_some_and(|path| !path.is_dir()) {
                bail!("--allow {folder}: there is no such folder");
            }
            roots.push(location);
        }
        Ok(Fence::around(roots))
    }
}

pub fn login(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once(':').filter(|(name, password)| !name.is_empty() && !password.is_empty());
    parts
        .map(|(name, password)| (name.to_owned(), password.to_owned()))
        .ok_or("write it as NAME:PASSWORD, with neither empty")
}

/// One that is set and malformed is an error, so that a slip cannot turn the password off.
pub fn login_from_environment() -> Result<Option<(String, String)>> {
    std::env::var_os("LAKESH_AUTH")
        .map(|text| login(&text.to_string_lossy()).map_err(|fault| invalid!("LAKESH_AUTH: {fault}")))
        .transpose()
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("write it as HOST:PORT, such as 127.0.0.1:8888")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let lower = text.to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let units =
        [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let seconds = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(units.iter().find(|(name, _)| *name == unit))
        .map(|(number, (_, seconds))| number * seconds);
    seconds
        .filter(|seconds| (0.001..1e9).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("write a duration such as 30s, 5m or 1h")
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let upper = text.to_uppercase();
    let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|prefix| *prefix == unit.trim_end_matches('B').trim_end_matches('I'));
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32));
    bytes.filter(|bytes| *bytes >= 1.0).map(|bytes| bytes as usize).ok_or("write a size such as 512MB or 4GB")
}
