//! The limits that the machine, the cgroups and the user set, and what is used of each.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

/// A bound on this process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// Who sets it: "the machine", "the cgroup" or "FERRAX_MEMORY_LIMIT".
    pub source: &'static str,
    pub total: usize,
    /// What nothing uses yet, or only caches that the system would drop.
    pub free: usize,
}

const VARIABLE: &str = "FERRAX_MEMORY_LIMIT";

/// The user's own limit, or a message if it cannot be read.
pub static SETTING: LazyLock<Result<Option<usize>, String>> = LazyLock::new(|| {
    let text = env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    match parse_size(&text) {
        None if !text.trim().is_empty() => Err(format!(
            "{VARIABLE} is {text:?}.\n\
             Fix: set it to a size such as \"4GB\" or \"512MiB\", or unset it, and restart."
        )),
        size => Ok(size),
    }
});

/// A bare letter is a power of 1024, as it is for Docker and JupyterHub.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let scale = match unit.split_at_checked(1) {
        _ if matches!(unit, "" | "b") => 1.0,
        Some((prefix, "b")) => 1000_f64.powi("kmgt".find(prefix)? as i32 + 1),
        Some((prefix, "" | "i" | "ib")) => 1024_f64.powi("kmgt".find(prefix)? as i32 + 1),
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * scale;
    (bytes >= 1.0).then_some(bytes as usize)
}

/// Every limit that applies now. The machine's comes first.
pub fn limits() -> Vec<Limit> {
    // SAFETY: `sysconf` only reads.
    let (pages, page) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let total = usize::try_from(pages.saturating_mul(page)).unwrap_or(usize::MAX);
    let free = sum_of("/proc/meminfo", &["MemAvailable:", "SwapFree:"]).map(|kib| kib << 10);
    let mut limits = vec![Limit { source: "the machine", total, free: free.unwrap_or(total) }];
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    limits.extend(cgroup_limits(Path::new("/sys/fs/cgroup"), &membership, total));
    if let Ok(Some(total)) = *SETTING {
        limits.push(Limit { source: VARIABLE, total, free: total.saturating_sub(process_bytes()) });
    }
    limits
}

/// All that this process has written to, whichever library did. Mapped files do not count.
pub fn process_bytes() -> usize {
    sum_of("/proc/self/status", &["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0) << 10
}

/// Adds up the named lines of a file of names and numbers, if it has any of them.
fn sum_of(path: impl AsRef<Path>, names: &[&str]) -> Option<usize> {
    let figure = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|name| names.contains(name)).and(words.next())?.parse::<usize>().ok()
    };
    fs::read_to_string(path).ok()?.lines().filter_map(figure).reduce(usize::saturating_add)
}

/// The limit of each group that the process is in or under, where it is below `machine`.
fn cgroup_limits(root: &Path, membership: &str, machine: usize) -> Vec<Limit> {
    let limits_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, [most, used], caches) = match controllers {
            "" => (root.to_owned(), ["max", "current"], ["active_file", "inactive_file"]),
            _ if controllers.split(',').any(|name| name == "memory") => (
                root.join("memory"),
                ["limit_in_bytes", "usage_in_bytes"],
                ["total_active_file", "total_inactive_file"],
            ),
            _ => return None,
        };
        let limit = |folder: PathBuf| {
            let read = |name: &str| {
                let text = fs::read_to_string(folder.join(format!("memory.{name}"))).ok()?;
                text.trim().parse::<usize>().ok()
            };
            let total = read(most).filter(|&total| total < machine)?;
            let cached = sum_of(folder.join("memory.stat"), &caches).unwrap_or(0);
            let used = read(used).map_or_else(process_bytes, |used| used.saturating_sub(cached));
            Some(Limit { source: "the cgroup", total, free: total.saturating_sub(used) })
        };
        let folders = Path::new(group).ancestors().map(|group| mount.join(group));
        Some(folders.filter_map(limit).collect::<Vec<_>>())
    };
    membership.lines().filter_map(limits_of_line).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limited_ancestor_counts_its_use_but_not_its_caches() {
        let root = env::temp_dir().join(format!("ferrax-cgroup-{}", std::process::id()));
        let files = [
            ("a/memory.max", "2048\n"),
            ("a/memory.current", "2000\n"),
            ("a/memory.stat", "anon 900\nfile 1100\ninactive_file 600\nactive_file 400\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "4096\n"),
            ("a/b/c/memory.current", "96\n"),
            ("memory/memory.limit_in_bytes", "512\n"),
            ("memory/memory.usage_in_bytes", "500\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
            ("memory/wide/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        for (file, text) in files {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), text).unwrap();
        }
        let found = |membership| {
            let limits = cgroup_limits(&root, membership, 1 << 30);
            limits.iter().map(|limit| (limit.total, limit.free)).collect::<Vec<_>>()
        };
        assert_eq!(found("0::/a/b/c\n"), [(4096, 4000), (2048, 1048)]);
        assert_eq!(found("3:cpu:/a\n2:memory:/wide\n"), [(512, 112)]);
        assert_eq!(found("0::/\n"), []);
        fs::remove_dir_all(root).unwrap();
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let sizes = [("4GB", 4_000_000_000), (" 1.5 GiB", 3 << 29), ("512m", 512 << 20)];
        for (text, bytes) in sizes.into_iter().chain([("2Gi", 2 << 30), ("2e9", 2_000_000_000)]) {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["", "lots", "GB", "-1GB", "0", "4 PB", "4é", "nan", "4GBs"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
