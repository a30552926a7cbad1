//! Whether this is a virtual machine, and whose.

use super::Machine;

pub(super) const PRODUCT: &str = "sys/class/dmi/id/product_name";
pub(super) const MAKER: &str = "sys/class/dmi/id/sys_vendor";
const CLOCKS: &str = "sys/devices/system/clocksource/clocksource0/available_clocksource";

/// A file, a word in it, and the hypervisor that this betrays.
const SIGNS: &[(&str, &str, &str)] = &[
    ("sys/hypervisor/type", "xen", "Xen"),
    (MAKER, "Amazon EC2", "Amazon EC2"),
    (PRODUCT, "Google Compute Engine", "Google Compute Engine"),
    (MAKER, "VMware", "VMware"),
    (PRODUCT, "VirtualBox", "VirtualBox"),
    (CLOCKS, "kvm-clock", "KVM"),
    (PRODUCT, "KVM", "KVM"),
    (CLOCKS, "hyperv", "Hyper-V"),
    (MAKER, "QEMU", "QEMU"),
    (PRODUCT, "Virtual Machine", "Hyper-V"),
    (
        "sys/firmware/devicetree/base/compatible",
        "linux,dummy-virt",
        "QEMU or KVM",
    ),
];

impl Machine {
    /// The hypervisor's name; `unknown` if there is one that gives no name. `None` if there is no sign of one.
    pub fn hypervisor(&self) -> Option<&'static str> {
        let holds = |file, word| self.read(file).is_some_and(|text| text.contains(word));
        let named = SIGNS
            .iter()
            .find(|(file, word, _)| holds(*file, *word))
            .map(|(.., name)| *name);
        // Only x86 has a flag for it. A cloud's bare-metal machines carry the same maker as its virtual ones.
        match self
            .cpuinfo()
            .next()
            .and_then(|mut stanza| stanza.remove("flags"))
        {
            Some(flags) => flags
                .split(' ')
                .any(|flag| flag == "hypervisor")
                .then(|| named.unwrap_or("unknown")),
            None => named.filter(|_| !holds(PRODUCT, ".metal")),
        }
    }
}
