// What the interposer knows of the process that it is a guest in, and of each of its threads.
#pragma once

#include "guest/attach/environment.hpp"
#include "guest/door/queues.hpp"
#include "guest/door/stop_signals.hpp"
#include "guest/inline/lease.hpp"

namespace weir::intercept {

using ThreadName = std::array<char, 16>;

struct Thread {
  LeaseCache leases;
  /// Set by vfork, whose child runs on this thread's memory, and cleared once the parent is seen running again.
  bool may_be_vfork_child;
  bool has_context;
  uint8_t context_length;
  std::array<char, 125> context;
  /// Of the call that this thread is making on a queued stack, for its signal handlers to see.
  const guest::GuestQueue* asking_queue;
  /// For observers. `id` is 0 until the thread's first observed call.
  uint32_t id;
  Observation::Hint hint;
  /// How many times the largest piece of a paced call has been halved.
  uint8_t piece_halvings;
  /// An overlay had its last call paced.
  bool is_paced;
};

extern constinit __thread Thread this_thread;
extern constinit guest::Runtimes runtimes;
extern constinit guest::Stacks stacks;
extern constinit guest::Queues queues;
/// Who is calling, but for the thread's own name and context.
extern constinit Caller process_caller;

namespace detail {
extern constinit std::atomic<bool> is_governing;
extern constinit std::atomic<bool> is_confined;
extern constinit const char* is_single_threaded;
}  // namespace detail

/// False until the interposer is ready, and for ever in an exempt program: wrappers then make the plain call.
inline bool is_governing() { return detail::is_governing.load(std::memory_order_acquire); }

/// The constructors of the program's libraries run before the interposer's. One of them that is about to open a file,
/// or to start a program, attaches the process with this. Returns `is_governing()`.
bool attach_early();

/// False also where the C library is too old to say.
inline bool is_single_threaded() { return *detail::is_single_threaded != 0; }

/// Whether the interposer is ready, and will never govern this program.
bool is_left_alone();

/// Whether the program has a seccomp filter of its own. The interposer then makes no call that it can do without.
inline bool is_confined() { return detail::is_confined.load(std::memory_order_relaxed); }
/// To be called just before a filter is installed.
void prepare_for_confinement();

/// A vfork child shares its parent's memory but not its descriptors, and must leave the tables alone.
bool is_in_vfork_child();

/// What a new program needs; nothing if there is no runtime to hand down.
std::optional<guest::Inheritance> inheritance();

/// Who is calling. It asks for the thread's name, which `name` then holds, only if `wants_thread`.
Caller current_caller(bool wants_thread, ThreadName& name);

/// Makes sure that the clock agrees with the runtimes', before its first use in a process.
void check_clock();

/// Names this program in a warning and in the statistics.
void report_obstacle(std::string_view obstacle);

/// For every call that gives a new process this one's descriptors.
void before_fork();
void after_fork_in_child();
void after_change_of_user();

/// glibc's streams reach the kernel through tables of their own, never through the exported read and write. This
/// replaces five slots in those tables. False, with nothing changed, if they do not hold what is expected.
bool govern_stdio();

}  // namespace weir::intercept
