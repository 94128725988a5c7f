// Puts a process under a seccomp filter whose calls a supervisor answers.
#pragma once

#include <linux/filter.h>

#include "guest/attach/environment.hpp"
#include "guest/attach/kernel.hpp"

namespace weir::guest {

/// The kernel allows a process one filter with a listener, so it has one of these at most.
enum class Filter : uint8_t {
  none,
  whole,  ///< Every file call goes to the supervisor, and the interposer stays out.
  rings,  ///< Only the io_uring rings that the interposer has announced.
};

/// A filter fails an lseek on this descriptor with an errno that names it.
inline constexpr int probe_descriptor = -0x5765;
/// A spare argument of the sendmsg that hands the listener over. The filter must let that pass, since nobody listens
/// yet.
inline constexpr uint64_t listener_mark = 0x5765'6972'4c69'7374;
constexpr int probe_errno(Filter filter) { return 3000 + static_cast<int>(filter); }

inline Filter current_filter() {
  const long result = system_call(SYS_lseek, probe_descriptor, 0, 0);
  if (result == -probe_errno(Filter::whole)) return Filter::whole;
  return result == -probe_errno(Filter::rings) ? Filter::rings : Filter::none;
}

/// With these flags, which no kernel accepts, io_uring_enter tells the supervisor of a ring and its parameters.
inline constexpr uint32_t ring_announcement = UINT32_MAX;

/// Holds the program that the supervisor's executable is to put under the whole filter, and then become.
inline constexpr const char* launch_variable = "WEIR_LAUNCH";
/// Where a process made by `start_service` finds its socket.
inline constexpr int service_socket = 3;

/// Whether /proc names processes by the numbers that they have in this pid namespace.
bool has_own_proc();

/// Only the interposer can find a program whose path is redirected, or start its copy. So `weir run` then starts the
/// supervisor's executable, which is small, with this word and the command.
inline constexpr const char* exec_role = "exec";

/// The supervisor's executable lies beside the interposer.
void append_supervisor_path(std::string_view interposer, PathText& path);

/// Starts the supervisor's executable in `role`, detached and with all signals blocked. Returns a socket to it.
ScopedDescriptor start_service(const Inheritance& inheritance, const char* role);

/// Empty if this kernel, and any filter that is there already, let a process ask for notifications.
std::string_view obstacle_to_filtering();

/// From Linux 5.19 on, only a fatal signal ends the wait for a call that the supervisor has taken. Before that any
/// signal does, and the call is restarted. Ask only where there is no obstacle to filtering.
bool has_killable_waits();

/// Starts a supervisor in `role`, and installs `program` in every thread. Returns why it could not, or nothing.
std::string_view install_filter(const sock_fprog& program, const char* role, const Inheritance& inheritance);

/// The receiving end of `install_filter`: says that it is ready, and waits for the listener.
ScopedDescriptor await_listener();

}  // namespace weir::guest
