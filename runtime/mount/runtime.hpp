// Owns a directory, the shared memory in it and the namespace. One thread at a time calls it: see ControlLock.
#pragma once

#include <filesystem>
#include <weir/door.hpp>

#include "base/descriptor.hpp"
#include "runtime/mount/settings.hpp"
#include "runtime/plan/allow.hpp"
#include "runtime/queues/options.hpp"

namespace weir {

class DeclaredJobs;
class LiveStack;
class QueueTable;
class Sampler;
class Segment;

class Runtime {
 public:
  /// A daemon's stacks share one namespace, and other users may read it. A private runtime serves one process tree.
  /// An inspection only reads what its stacks have stored.
  enum class Scope : uint8_t { daemon, one_run, inspection };

  /// The caller has made `directory` and holds its lock. A daemon recovers what a killed daemon has left there.
  static Result<std::unique_ptr<Runtime>> create(const std::filesystem::path& directory, Scope scope,
                                                 QueuedOptions queued = {}, VfsDoor::Opener open_vfs_door = nullptr);
  /// Calls `stop`, if that has not been done. Programs that are attached go on under their last limits.
  ~Runtime();

  /// A failure changes nothing. In a namespace the longest prefix wins within each `layer`, and layers add up.
  /// The new stack replaces any stack of that name that has failed to start.
  Result<> mount(Plan plan, uint32_t layer = 0);
  /// Governed programs go on without the stack. A stack that owns its data must be out of use, unless `is_forced`.
  /// Cancels a start or a change. Returns a warning if the stack has left the namespace but is still stopping.
  Result<std::string> unmount(const MountName& name, bool is_forced = false);
  /// See weir::upgrade.
  Result<Value> upgrade(const std::string& library);

  /// Cancels every start and change, and unmounts everything. It fails if a stack is stuck.
  Result<> stop();

  /// Mounts the stack files of a configuration folder, unless the killed daemon that was recovered had done so.
  /// A stack that cannot start is kept, and tried again.
  void configure(const std::vector<std::filesystem::path>& files);
  /// Whether a killed daemon had left any stacks.
  [[nodiscard]] bool has_recovered() const;
  /// Whether any stack has yet to start or fail for the first time. A name or an id narrows that to one stack.
  [[nodiscard]] bool is_starting(std::string_view name = {}) const;
  /// What the log should say, since the last call.
  std::vector<std::string> take_notes();

  /// The stack with that name or id, if `peer` may use it.
  [[nodiscard]] Result<LiveStack*> stack(const Peer& peer, std::string_view name) const;
  [[nodiscard]] std::vector<LiveStack*> stacks(const Peer& peer) const;

  /// When `poll` next has something to do.
  [[nodiscard]] Due due() const;
  /// Becomes readable when `poll` has something to do before then.
  [[nodiscard]] const Descriptor& wake_event() const;
  /// Shows the clients that wait for an answer that the runtime is alive.
  void heartbeat();
  /// Expires rules and overlays, moves timetables on, and retries failed stacks. Returns what the log should say.
  std::vector<std::string> poll(const Moment& now, bool was_clock_set = false);

  /// `{"stacks": [{"mount", "execution", "modules": [{"id", "type"}]}]}`, of the stacks that `peer` may use.
  /// A stack that is not healthy also has "state" and "cause". Stacks that are not running are under "unavailable".
  [[nodiscard]] Value list(const Peer& peer) const;
  /// `{"stacks": [{"mount", "channels": [...]}], "ungoverned": [{"program", "reason", "count"}]}`.
  [[nodiscard]] Result<Value> statistics(const Peer& peer, const std::optional<MountName>& only = {}) const;

  /// What `weir run` puts in its link: `{"socket", "token", "owner", "stacks": [{"mount", "id"}]}`.
  Result<Value> join(const Peer& peer);
  /// The peer whom `join` gave `token`, or null.
  [[nodiscard]] const Peer* owner_of_token(std::string_view token) const;
  /// A name for the control socket that outlives the directory, and needs no rights to it.
  [[nodiscard]] const std::string& abstract_name() const;
  [[nodiscard]] QueueTable& queues() const;
  [[nodiscard]] DeclaredJobs& declared_jobs() const;
  /// Null unless the runtime is a daemon.
  [[nodiscard]] Sampler* sampler() const;
  [[nodiscard]] const Segment& namespace_segment() const;

  /// Opens one of the runtime's segments for a client that cannot open it by name.
  [[nodiscard]] Result<Descriptor> open_segment(const Peer& peer, std::string_view name) const;
  /// Notes a program that cannot be governed. True the first time that `run` reports it.
  bool note_ungoverned(const std::string& run, const std::string& program, const std::string& reason);

 private:
  struct Parts;
  explicit Runtime(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

/// Removes this user's directories `prefix`* whose runtimes were killed and whose programs have ended.
void remove_abandoned_runtimes(const std::filesystem::path& parent, std::string_view prefix);

}  // namespace weir
