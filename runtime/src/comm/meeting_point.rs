//! Finds a free TCP port on rank 0's node, and an address at which each rank reaches it.
//!
//! A host's name may not resolve, or may resolve to loopback. So each rank tries rank 0's addresses.

#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use bytemuck::{Pod, Zeroable};
use hlolink_contract::{Collective, DType, Mpi, Reduction, Scope};

use super::{Communicator, process};
use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::hash::hash;
use crate::transport::{Request, Work};

const SITE: &str = "hlolink_meeting_point";
const MOST_ADDRESSES: usize = 32;
/// How long a rank tries one address.
const PATIENCE: Duration = Duration::from_secs(4);

/// What rank 0 tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Invitation {
    /// What rank 0 answers at the port, so that no other machine's service can pass for it.
    password: [u8; 8],
    port: u16,
    count: u16,
    addresses: [[u8; 4]; MOST_ADDRESSES],
}

/// Every rank must call this. Rank 0 gets the address to listen on.
pub fn find() -> Result<SocketAddr> {
    process::call(&SITE, Scope::World, |root| {
        let world = root.communicator(Scope::World)?;
        let own_network = network().map_err(failure)?;
        let mut first_network = own_network;
        broadcast(world, &mut first_network)?;
        let is_one_network = all(world, own_network == first_network)?;
        match world.place() {
            (0, _) if is_one_network => invite(world, Ipv4Addr::LOCALHOST),
            (0, _) => invite(world, Ipv4Addr::UNSPECIFIED),
            _ => accept_invitation(world),
        }
    })
}

/// The same for processes that share a loopback interface.
fn network() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let namespace = fs::read_link("/proc/self/ns/net")?;
    Ok(hash(format!("{boot} {}", namespace.display()).as_bytes()))
}

fn invite(world: &mut Communicator, listen_on: Ipv4Addr) -> Result<SocketAddr> {
    let listener = TcpListener::bind((listen_on, 0)).map_err(failure)?;
    listener.set_nonblocking(true).map_err(failure)?;
    let address = listener.local_addr().map_err(failure)?;
    let addresses =
        if listen_on.is_loopback() { vec![listen_on] } else { own_addresses().map_err(failure)? };
    let mut invitation = Invitation::new(address.port(), &addresses);
    broadcast(world, &mut invitation)?;

    let is_over = AtomicBool::new(false);
    let answer = || {
        while !is_over.load(Ordering::Relaxed) {
            match listener.accept() {
                Ok((mut guest, _)) => _ = guest.write_all(&invitation.password),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        }
    };
    let have_all_come = thread::scope(|scope| {
        scope.spawn(answer);
        let outcome = all(world, true);
        is_over.store(true, Ordering::Relaxed);
        outcome
    })?;
    if have_all_come { Ok(address) } else { Err(invitation.unreachable_by("another rank")) }
}

fn accept_invitation(world: &mut Communicator) -> Result<SocketAddr> {
    let mut invitation = Invitation::zeroed();
    broadcast(world, &mut invitation)?;
    let is_rank_0 = |address: &SocketAddr| {
        read_password(address).is_ok_and(|password| password == invitation.password)
    };
    let found = invitation.addresses().find(is_rank_0);
    match (found, all(world, found.is_some())?) {
        (Some(address), true) => Ok(address),
        (Some(_), false) => Err(invitation.unreachable_by("another rank")),
        (None, _) => Err(invitation.unreachable_by("this rank")),
    }
}

impl Invitation {
    fn new(port: u16, addresses: &[Ipv4Addr]) -> Self {
        let password = RandomState::new().hash_one(port).to_ne_bytes();
        let mut invitation = Self { password, port, ..Self::zeroed() };
        for (field, address) in invitation.addresses.iter_mut().zip(addresses) {
            *field = address.octets();
            invitation.count += 1;
        }
        invitation
    }

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses[..self.count.into()].iter().map(|&octets| (octets, self.port).into())
    }

    fn unreachable_by(&self, who: &str) -> Error {
        let tried = Vec::from_iter(self.addresses().map(|address| address.to_string()));
        Error::Unavailable(format!("{who} cannot reach rank 0 over TCP at any of {tried:?}"))
    }
}

/// Without loopback, at which a rank of another node would find only that node's services.
fn own_addresses() -> io::Result<Vec<Ipv4Addr>> {
    let mut addresses = Vec::new();
    for interface in if_addrs::get_if_addrs()? {
        if let (IpAddr::V4(address), false) = (interface.ip(), interface.is_loopback()) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

fn read_password(address: &SocketAddr) -> io::Result<[u8; 8]> {
    let mut stream = TcpStream::connect_timeout(address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut password = [0; 8];
    stream.read_exact(&mut password)?;
    Ok(password)
}

fn broadcast(world: &mut Communicator, value: &mut impl Pod) -> Result<()> {
    run(world, Collective::Bcast { root: 0 }, bytemuck::bytes_of_mut(value))
}

/// Whether it holds on every rank.
fn all(world: &mut Communicator, holds: bool) -> Result<bool> {
    let mut flag = [u8::from(holds)];
    run(world, Collective::Allreduce { reduction: Reduction::And }, &mut flag)?;
    Ok(flag == [1])
}

fn run(world: &mut Communicator, collective: Collective, bytes: &mut [u8]) -> Result<()> {
    let reduction = collective.reduction().unwrap_or(Reduction::Sum);
    let call = Mpi { reduction, ..Mpi::new(collective.op()) };
    let shape = Shape { dtype: DType::UI8, dims: &[bytes.len() as i64] };
    world.run(&mut Request::new(collective, &call, SITE).on(shape), Work::in_place(bytes))
}

fn failure(error: io::Error) -> Error {
    Error::Unavailable(format!("cannot find a TCP port for the ranks to meet at: {error}"))
}
