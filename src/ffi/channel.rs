//! Channels, events and the list of devices.

use std::ffi::{c_char, c_int};
use std::ptr;

use abi::Errno;
use abi::cma::*;
use abi::verbs::ibv_context;
use rdmacm::internal::cm::{self, EventName, device, explain};

use super::{export, on_id, required, status};
use crate::cma::channel::OwnedChannel;
use crate::cma::{device_lists, event_table, events};
use crate::exposed::member;

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    export(ptr::null_mut(), || Ok(OwnedChannel::open().map_err(explain::logged_alone)?.into_raw()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    // SAFETY: the program gives the channel up.
    let channel = unsafe { OwnedChannel::from_raw(channel) };
    export((), || channel.map(|channel| cm::disarm_all_on(channel.fd())).ok_or(Errno::EINVAL));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    event: *mut *mut rdma_cm_event,
) -> c_int {
    // SAFETY: by the API's contract.
    let (channel, event) = unsafe { (required(channel), required(event)) };
    status(|| {
        let (channel, event) = (channel?, event?);
        event.set(events::get(member!(channel, fd).get())?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    status(|| event_table::acknowledge(event))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_write_cm_event(
    id: *mut rdma_cm_id,
    event: rdma_cm_event_type,
    status: c_int,
    arg: u64,
) -> c_int {
    on_id("rdma_write_cm_event", id, |id| match event {
        RDMA_CM_EVENT_USER => id.lock().core()?.write_user_event(status, arg),
        _ => Err(Errno::EINVAL.into()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(event: rdma_cm_event_type) -> *const c_char {
    EventName(event).as_c_str().as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_devices(num_devices: *mut c_int) -> *mut *mut ibv_context {
    let (list, count) = export((ptr::null_mut(), 0), || {
        let devices =
            device::all(|failure| explain::warn_alone(&failure)).map_err(explain::logged_alone)?;
        // SAFETY: there is room for every device and the null that ends the list.
        unsafe {
            let list =
                libc::calloc(devices.len() + 1, size_of::<usize>()).cast::<*mut ibv_context>();
            if list.is_null() {
                return Err(Errno::ENOMEM);
            }
            if let Err(error) = device_lists::hold(&devices) {
                libc::free(list.cast());
                return Err(error);
            }
            for (at, device) in devices.iter().enumerate() {
                list.add(at).write(device.context().as_ptr());
            }
            Ok((list, devices.len() as c_int))
        }
    });
    // SAFETY: by the API's contract.
    if let Ok(num_devices) = unsafe { required(num_devices) } {
        num_devices.set(count);
    }
    list
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_free_devices(list: *mut *mut ibv_context) {
    if list.is_null() {
        return;
    }
    // SAFETY: the list came from `rdma_get_devices`, so a null ends it.
    unsafe {
        for context in (0..).map(|at| *list.add(at)).take_while(|context| !context.is_null()) {
            device_lists::release(context);
        }
        libc::free(list.cast());
    }
}
