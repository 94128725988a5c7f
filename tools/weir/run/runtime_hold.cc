#include "tools/weir/run/runtime_hold.hpp"

#include <sys/file.h>

#include <thread>

#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/numbers.hpp"
#include "guest/attach/fixed_text.hpp"
#include "guest/shared/layout.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/named_lock.hpp"

namespace weir::cli {
namespace {

constexpr const char* join_record_file = "join.json";
constexpr const char* join_record_version = "1";
constexpr const char* stores_lock_file = "stores.lock";

/// A look at the namespace's lock takes that lock for an instant, which must not mislead another process.
NamedLocks lock_holders(const JoinRecord& runtime) {
  return {"holders", {runtime.address.directory}, brief_lock_timeout};
}

bool is_stopped_process(pid_t process) {
  const std::string facts = read_whole("/proc/" + std::to_string(process) + "/status").value_or("");
  return guest::proc_field(facts, "State:").starts_with('T');
}

}  // namespace

std::optional<JoinRecord> JoinRecord::read(const std::filesystem::path& directory) {
  const Result<Value> record = read_whole(directory / join_record_file, FileOwner::this_user).and_then(parse_json);
  if (!record || text_at(*record, "version") != join_record_version) return {};
  return JoinRecord{
      {directory, text_at(*record, "socket"), text_at(*record, "token"), std::to_string(::geteuid()), true},
      number_in<pid_t>(text_at(*record, "pid")),
      text_at(*record, "outer_mount_namespace")};
}

Result<> JoinRecord::write() const {
  return replace_whole(std::filesystem::path{address.directory} / join_record_file,
                       to_json(Value::map({{"version", join_record_version},
                                           {"socket", address.socket},
                                           {"token", address.token},
                                           {"pid", pid},
                                           {"outer_mount_namespace", outer_mount_namespace}})));
}

Descriptor lock_until_stores_close(const std::filesystem::path& directory) {
  Descriptor file{::open((directory / stores_lock_file).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
  ::flock(file.get(), LOCK_EX | LOCK_NB);
  return file;
}

void await_stores_closed(const std::filesystem::path& directory) {
  const Descriptor file{::open((directory / stores_lock_file).c_str(), O_RDONLY | O_CLOEXEC)};
  std::ignore = TEMP_FAILURE_RETRY(::flock(file.get(), LOCK_SH));
}

std::optional<RuntimeHold> RuntimeHold::take(const JoinRecord& runtime) {
  const std::filesystem::path directory = runtime.address.directory;
  RuntimeHold hold;
  hold.runtime_ = runtime;
  hold.names_ = Descriptor{::open((directory / namespace_file).c_str(), O_RDWR | O_CLOEXEC)};
  hold.stores_lock_ = Descriptor{::open((directory / stores_lock_file).c_str(), O_RDONLY | O_CLOEXEC)};
  const NamedLocks lock = lock_holders(runtime);
  // A runtime that has decided to end keeps the exclusive lock.
  if (::flock(hold.names_.get(), LOCK_SH | LOCK_NB) != 0) return {};
  return hold;
}

void RuntimeHold::clear_arrivals() const {
  constexpr uint32_t none = 0;
  std::ignore = ::pwrite(names_.get(), &none, sizeof none, offsetof(NamespaceSegment, arriving));
}

bool RuntimeHold::is_held_by_others() const {
  const NamedLocks lock = lock_holders(runtime_);
  const bool is_held = ::flock(names_.get(), LOCK_EX | LOCK_NB) != 0 && ::flock(names_.get(), LOCK_SH | LOCK_NB) == 0;
  ::flock(names_.get(), LOCK_UN);
  return is_held;
}

void RuntimeHold::leave() {
  // A program that was announced and has not come by then was killed, or could not be loaded.
  constexpr Duration arrival_timeout = 500ms;
  // Longer than a runtime waits for a store to stop.
  constexpr Duration closing_timeout = 90s;
  const Instant start = std::chrono::steady_clock::now();
  while (::flock(stores_lock_.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    // Asks twice, since the runtime may have held the lock for an instant.
    if (is_held_by_others() && is_held_by_others()) return;
    const Duration waited = std::chrono::steady_clock::now() - start;
    if (waited > arrival_timeout) clear_arrivals();
    if (waited > closing_timeout || (waited > arrival_timeout && is_stopped_process(runtime_.pid))) {
      return say(fmt::format("warning: the runtime, process {}, has not closed its stores yet", runtime_.pid));
    }
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 200us, 10ms));
  }
}

}  // namespace weir::cli
