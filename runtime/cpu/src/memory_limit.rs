//! How much memory this process may use. Linux grants more, then kills whoever touches it.

use std::fs;
use std::path::Path;

/// The machine's memory or the tightest limit of the process's cgroups, whichever is less.
pub fn total() -> usize {
    // SAFETY: `sysconf` only reads.
    let (pages, page) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let machine = usize::try_from(pages.saturating_mul(page)).unwrap_or(usize::MAX);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &membership)
        .map_or(machine, |limit| limit.min(machine))
}

/// What the system could supply now, counting swap, where it says so.
pub fn available() -> Option<usize> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<usize>().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:")?).saturating_mul(1024))
}

fn cgroup_limit(root: &Path, membership: &str) -> Option<usize> {
    let limit_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| {
            fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group).ancestors().filter_map(read).min()
    };
    membership.lines().filter_map(limit_of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_wins() {
        let root = std::env::temp_dir().join(format!("ferrax-cgroup-{}", std::process::id()));
        let files = [
            ("a/memory.max", "2048\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "4096\n"),
            ("memory/memory.limit_in_bytes", "512\n"),
        ];
        for (file, text) in files {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), text).unwrap();
        }
        assert_eq!(cgroup_limit(&root, "0::/a/b/c\n"), Some(2048));
        assert_eq!(cgroup_limit(&root, "3:cpu:/a\n2:memory:/elsewhere\n"), Some(512));
        assert_eq!(cgroup_limit(&root, "0::/\n"), None);
        fs::remove_dir_all(root).unwrap();
    }
}
