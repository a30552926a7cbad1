//! The kernel's lists of CPUs, such as `0-3,8,10-11`.

/// Eight times what Linux supports, and small enough that no list takes long to expand.
const MAX_CPU: u32 = 65_535;

/// Text that is not a list of CPUs.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a CPU number up to {MAX_CPU} or a range such as 4-7")]
pub struct BadCpuList(String);

/// The CPUs in a list, in order and each once. An empty list has none.
pub fn parse_cpu_list(list: &str) -> Result<Vec<u32>, BadCpuList> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last <= MAX_CPU).then_some((first, last))
    };
    let items = list
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let mut ranges: Vec<_> = items
        .map(|item| range(item).ok_or_else(|| BadCpuList(item.to_owned())))
        .collect::<Result<_, _>>()?;
    ranges.sort_unstable();
    let mut cpus = Vec::new();
    for (first, last) in ranges {
        cpus.extend(first.max(cpus.last().map_or(0, |last| last + 1))..=last);
    }
    Ok(cpus)
}

/// The shortest list of these CPUs, which must be in order.
pub fn format_cpu_list(cpus: &[u32]) -> String {
    let item = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|a, b| a + 1 == *b)
        .map(item)
        .collect::<Vec<_>>()
        .join(",")
}
