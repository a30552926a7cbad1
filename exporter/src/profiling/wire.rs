//! What `serve` tells its worker: one packet for each message, with at most one open file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use cpucache_hotspots::{Labels, Sampling};
use cpucache_symbols::{FileIdentity, Mapping};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::{Deserialize, Serialize};

/// The kernel's records are under 64 KiB.
pub const MAX_MESSAGE_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub enum Message<'a> {
    /// The first message. The masks are those of the records' layout.
    Start {
        sampling: Sampling,
        fields: u64,
        user_registers: u64,
    },
    /// A record as the kernel wrote it. That of a mapping may come with the mapped file.
    Record {
        kind: u32,
        misc: u16,
        body: &'a [u8],
    },
    /// Every ring has been read once more.
    RoundFinished,
    /// Code that a process had mapped before its first record. It may come with the mapped file.
    Mapped {
        pid: u32,
        #[serde(borrow)]
        code: MappedCode<'a>,
    },
    Labels {
        pid: u32,
        labels: Labels,
    },
    /// Comes with the process's list of compiled functions.
    PerfMap {
        pid: u32,
    },
    /// The last message.
    End {
        started: SystemTime,
        duration: Duration,
        lost: u64,
        counted_share: f64,
    },
}

/// A [`Mapping`] of code. Its path is in bytes, since a path need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub struct MappedCode<'a> {
    start: u64,
    end: u64,
    offset: u64,
    path: &'a [u8],
    device: (u32, u32),
    inode: Option<u64>,
}

impl<'a> From<&'a Mapping> for MappedCode<'a> {
    fn from(mapping: &'a Mapping) -> Self {
        Self {
            start: mapping.start,
            end: mapping.end,
            offset: mapping.offset,
            path: mapping.file.path.as_os_str().as_bytes(),
            device: mapping.file.device,
            inode: mapping.file.inode,
        }
    }
}

impl From<MappedCode<'_>> for Mapping {
    fn from(code: MappedCode) -> Self {
        Self {
            start: code.start,
            end: code.end,
            offset: code.offset,
            executable: true,
            shared: false,
            file: FileIdentity {
                path: OsStr::from_bytes(code.path).into(),
                device: code.device,
                inode: code.inode,
                build_id: None,
            },
        }
    }
}

/// The two ends of a connection.
pub fn connect() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
}

pub fn send(socket: impl AsFd, message: &Message, file: Option<&File>) -> anyhow::Result<()> {
    let bytes = postcard::to_stdvec(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptor = file.map(File::as_fd);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let data = [IoSlice::new(&bytes)];
    retry_on_intr(|| sendmsg(&socket, &data, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// The file is absent if none was sent, or if this process has no room for another descriptor.
pub fn receive(
    socket: impl AsFd,
    buffer: &mut [u8],
) -> anyhow::Result<(Message<'_>, Option<File>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut data = [IoSliceMut::new(buffer)];
    let length = recvmsg(socket, &mut data, &mut control, RecvFlags::empty())?.bytes;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
        _ => None,
    });
    Ok((postcard::from_bytes(&buffer[..length])?, file))
}
