// The inside of a Runtime, for the files that implement it:
//   runtime.cc   the namespace, tokens and views
//   recovery.cc  which stacks a daemon should have, by its journal and its configuration folder
//   starting.cc  mounting, and stacks that fail to start
//   stopping.cc  unmounting and stopping
//   health.cc    running stacks that fail, and the state of each stack
#pragma once

#include <future>
#include <list>
#include <weir/text.hpp>

#include "base/random.hpp"
#include "runtime/mount/background.hpp"
#include "runtime/mount/declared_jobs.hpp"
#include "runtime/mount/journal.hpp"
#include "runtime/mount/name_space.hpp"
#include "runtime/mount/placeholder.hpp"
#include "runtime/mount/runtime.hpp"
#include "runtime/mount/stack_lookup.hpp"
#include "runtime/mount/ungoverned.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir {

/// How long to wait after one more failure.
inline Duration next_back_off(Duration last) { return std::clamp<Duration>(2 * last, 250ms, 5s); }

/// What a file of the configuration folder says. Reading it may wait for any file system, Weir's own included.
struct StackFile {
  /// The path is not resolved again if the file still has this name: a guard may be mounted there by now.
  static StackFile read(const std::filesystem::path& file, const MountName& known_name, const std::string& known_path);

  Result<Value> document;
  /// The document, or as much as could be made of a bad one.
  Value outline;
  std::string resolved_path;
};

/// A stack that should be running and is not: it is starting, or it has failed and will be tried again.
struct PendingStack {
  /// One try to start it. The thread has `mounted` and `guard` until it is done.
  struct Attempt {
    Settings settings{};
    Instant began{};
    std::shared_ptr<Transition> transition = std::make_shared<Transition>();
    Result<std::unique_ptr<MountedStack>> mounted{};
    std::unique_ptr<VfsDoor> guard{};
    /// Where `weir mount` waits for the outcome; null if nobody does.
    std::shared_ptr<std::optional<Result<>>> outcome{};
    std::optional<Background> thread{};
  };

  /// A store whose path no client could tell from the directory beneath.
  [[nodiscard]] bool is_exposed() const { return holds_files && !remains && !unnamed; }

  StackId id{};
  uint32_t layer = 0;
  /// Its path is empty if not even that could be read from the stack's file.
  MountName name{};
  std::string resolved_path{};
  Allowed allowed{};
  bool holds_files = false;
  bool has_vfs = false;

  // What it is made from. With neither, only `weir mount` can start it.
  std::optional<Settings> settings{};
  std::filesystem::path file{};

  /// It is kept if it fails. One that `weir mount` brings is not.
  bool is_expected = true;
  bool has_run = false;
  /// Of the segments that clients see meanwhile.
  std::optional<MountedStack::Remains> remains{};
  /// In their place, while there is no room for them.
  std::optional<Placeholder> unnamed{};
  /// A FUSE mount that fails every call.
  std::unique_ptr<VfsDoor> guard{};
  /// Empty until it has failed.
  std::string cause{};
  Duration back_off{};
  Instant next_try{};
  /// For the next try. Nobody waits for its thread.
  std::future<StackFile> reading{};
  std::unique_ptr<Attempt> attempt{};
};

/// A stack that has left the namespace, and whose modules have yet to stop.
struct StoppingStack {
  StoppingStack(StackId its_id, MountName its_name, Allowed its_users, bool is_in_vfs,
                std::shared_ptr<Transition> its_stop)
      : id{its_id},
        name{std::move(its_name)},
        allowed{std::move(its_users)},
        has_vfs{is_in_vfs},
        transition{std::move(its_stop)} {}

  StackId id{};
  MountName name{};
  Allowed allowed{};
  bool has_vfs = false;
  std::shared_ptr<Transition> transition{};
  std::optional<Background> thread{};
};

/// What has been said and done about a running stack that is not well.
struct Ailment {
  std::string logged{};
  Instant logged_at{};
  Duration back_off{};
  Instant next_restart{};
};

struct Runtime::Parts {
  using Stacks = std::vector<std::unique_ptr<LiveStack>>;

  Parts(std::filesystem::path where, Namespace own_names, QueuedOptions queued);

  // runtime.cc
  [[nodiscard]] Result<LiveStack*> find(const MountName& name) const;
  [[nodiscard]] LiveStack* find(StackId id) const;
  [[nodiscard]] LiveStack::Recorder recorder() const;
  /// `credentials` are the other groups, the group and the user.
  void add_sponsor(const std::vector<uint32_t>& credentials, const std::string& token);
  /// What programs have in their environment stays good across a restart.
  void record(bool is_retry = false);
  void notify() const;

  // recovery.cc
  void recover();
  /// Those at `path`; with none, all.
  void remove_left_placeholders(std::string_view path = {});
  void expect_from_journal(StackId id, Result<Journal::Entry> entry);
  /// The stack's plan from its settings or its file. What the plan says of the stack is noted even if it is bad.
  Result<Draft::Planned> plan_again(PendingStack& stack);
  Result<Draft::Planned> plan_from_file(PendingStack& stack);

  // starting.cc
  /// By name or id.
  [[nodiscard]] const PendingStack* find_pending(std::string_view name) const;
  [[nodiscard]] Result<> check_is_free(const PendingStack& wanted) const;
  PendingStack& add_pending(PendingStack stack);
  Result<> keep_clients_out(PendingStack& stack);
  /// Whether `try_again` would not have to wait for the stack's file. If not, that is being read.
  static bool is_ready_to_try(PendingStack& stack);
  void try_again(PendingStack& stack);
  void begin_attempt(PendingStack& stack, Result<Draft::Planned> planned);
  void end_attempts();
  /// True if the stack is no longer pending.
  bool end_attempt(PendingStack& stack);
  void note_failure(PendingStack& stack, const Error& error, Duration spent);
  /// Gives each stack a moment to start, in order.
  void start_expected();
  void tend_pending(Instant now);

  // stopping.cc
  [[nodiscard]] Result<> check_is_unused(const LiveStack& stack) const;
  /// For the programs that start while the daemon is away.
  void leave_placeholders();
  void begin_stop(StackId id);
  void drop_pending(StackId id);
  /// False if some of the stacks with these ids have made no progress for `timeout`.
  bool await_stopped(const std::vector<StackId>& ids, Duration timeout);
  void forget_stopped();

  // health.cc
  /// With the cause. A stack that links to another is no better than that one.
  [[nodiscard]] std::pair<Health, std::string> health_of(const LiveStack& stack) const;
  /// Adds "state" and "cause" to a running stack's entry, unless all is well.
  void describe_health(const LiveStack& stack, Value& entry) const;
  [[nodiscard]] Value unavailable(const Peer& peer) const;
  [[nodiscard]] static Failure why_unavailable(const PendingStack& stack);
  void tend_health(const Moment& now);

  std::filesystem::path directory;
  Namespace names;
  /// Before the stacks, which must stop while it still has its workers.
  std::unique_ptr<QueueTable> queues;
  std::string abstract_name = "weir-" + random_text(24);
  /// Its mutex is held to add to or remove from `stacks`.
  StackLookup lookup{};
  Descriptor news;
  /// These two are in the order of their ids.
  Stacks stacks{};
  std::list<PendingStack> pending{};
  std::list<StoppingStack> stopping{};
  std::map<StackId, Ailment> ailments{};
  /// The placeholders that a daemon leaves when it stops, with their paths.
  std::map<StackId, std::string> left_placeholders{};
  UngovernedPrograms ungoverned{};
  DeclaredJobs declared_jobs{};
  /// One token for each set of credentials, however many runs it starts.
  std::map<std::vector<uint32_t>, std::string> tokens{};
  std::map<std::string, Peer, std::less<>> sponsors{};
  /// A daemon has one.
  std::optional<Journal> journal{};
  /// For the log.
  std::vector<std::string> notes{};
  /// When `keep_time` next looks at stacks that are starting, stopping, changing or failed.
  Instant next_look = Instant::max();
  /// The journal lacks something, for want of room.
  bool is_journal_behind = false;
  bool is_configured = false;
  bool has_recovered = false;
  bool is_upgrading = false;
  bool is_stopping = false;
};

}  // namespace weir
