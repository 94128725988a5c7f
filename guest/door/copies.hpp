// What every door does with the local copies that a module offers. <weir/copies.hpp> has the contract. Freestanding.
#pragma once

#include <sys/socket.h>

#include "guest/attach/kernel.hpp"
#include "guest/door/admission.hpp"

namespace weir::guest {

/// Of the file at `path`, which may be empty; 0 if there is none.
uint64_t tag_at(int directory, const char* path = "");

/// The request by which a door asks whether a descriptor may stay on its copy.
inline Side question_about_copy(std::string_view path, int descriptor, uint64_t tag) {
  return {.path = path,
          .op = Op::seek,
          .flags = call_flag::is_implied | call_flag::on_descriptor,
          .copy = {.descriptor = descriptor, .tag = tag}};
}

/// Tells the cache that the name no longer leads to the copy's source, so that the next open asks the source.
inline Side report_of_lost_source(std::string_view path, int descriptor, uint64_t tag) {
  Side side = question_about_copy(path, descriptor, tag);
  side.copy.is_source_lost = true;
  return side;
}

bool are_on_different_devices(const char* path, const char* other);

/// The message's control data must be readable.
void each_sent_descriptor(msghdr message, FunctionRef<void(int)> visit);

/// A copy that is open or mapped.
struct CopyInUse {
  const char* source;
  struct stat status;
  /// Open for reading, or negative.
  int descriptor;
  /// As in CopyState.
  bool is_changed_here;
  /// It can no longer say which file it was made of, so the file that has the name is taken.
  bool is_damaged = false;
};

/// Opens the file that the copy was made of, also after a rename through Weir. ESTALE means that it has been removed or
/// replaced: the copy is then all that is left of it.
ScopedDescriptor open_source(CopyInUse copy, int flags);
/// What fstat is to say after that.
bool find_status_of_lost_source(int copy, struct stat& status);

/// For a lock command of fcntl: the flags of its request. Nothing for any other command.
constexpr std::optional<uint32_t> lock_flags(int command) {
  if (command == F_SETLK || command == F_SETLKW) return call_flag::sets;
  const bool is_lock =
      command == F_GETLK || command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
  return is_lock ? std::optional{0U} : std::nullopt;
}

}  // namespace weir::guest
