//! An OTLP/HTTP receiver that accepts everything and notes only its size.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{iter, thread};

use anyhow::Context;

/// A push may take several requests. This much silence ends it.
pub const SILENCE: Duration = Duration::from_millis(250);

pub struct Receiver {
    pub address: SocketAddr,
    sizes: mpsc::Receiver<u64>,
}

impl Receiver {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let (sender, sizes) = mpsc::channel();
        thread::spawn(move || {
            for (stream, sender) in listener.incoming().flatten().zip(iter::repeat(sender)) {
                thread::spawn(move || serve(&stream, &sender));
            }
        });
        Ok(Self { address, sizes })
    }

    /// Waits for the end of the next push, and returns the bytes of its bodies.
    pub fn push(&self) -> anyhow::Result<u64> {
        let first = self
            .sizes
            .recv_timeout(Duration::from_secs(60))
            .context("no push arrived")?;
        Ok(first + iter::from_fn(|| self.sizes.recv_timeout(SILENCE).ok()).sum::<u64>())
    }
}

fn serve(mut stream: &TcpStream, sizes: &Sender<u64>) -> anyhow::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let length = head
            .filter_map(|line| {
                line.to_lowercase()
                    .strip_prefix("content-length: ")?
                    .parse()
                    .ok()
            })
            .last();
        let size = io::copy(
            &mut reader.by_ref().take(length.context("no request")?),
            &mut io::sink(),
        )?;
        stream.write_all(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/x-protobuf\r\ncontent-length: 0\r\n\r\n",
        )?;
        sizes.send(size)?;
    }
}
