// What the parts of a Runtime share. The control lock guards all of it.
#pragma once

#include <fmt/core.h>

#include <weir/hash.hpp>
#include <weir/text.hpp>

#include "guest/shared/machine_clock.hpp"
#include "runtime/mount/journal.hpp"
#include "runtime/mount/name_space.hpp"
#include "runtime/mount/sampler.hpp"
#include "runtime/mount/stack_table.hpp"

namespace weir {

/// The tokens that `weir run` gives its programs, with which they can still map their stacks after a change of user.
/// There is one for each set of credentials, however many runs it starts.
class TokenTable {
 public:
  /// The other groups, then the group, then the user.
  using Credentials = std::vector<uint32_t>;

  void add(const Credentials& credentials, const std::string& token) {
    tokens_[credentials] = token;
    owners_[token] = {.user = credentials.back(),
                      .group = credentials.end()[-2],
                      .other_groups = {credentials.begin(), credentials.end() - 2}};
  }
  [[nodiscard]] const Peer* owner_of(std::string_view token) const {
    const auto found = owners_.find(token);
    return found != owners_.end() ? &found->second : nullptr;
  }
  [[nodiscard]] const std::map<Credentials, std::string>& all() const { return tokens_; }
  [[nodiscard]] bool is_full() const { return tokens_.size() == 65536; }

 private:
  std::map<Credentials, std::string> tokens_;
  std::map<std::string, Peer, std::less<>> owners_;
};

/// The programs that a runtime has been told it cannot govern.
class UngovernedPrograms {
 public:
  /// True the first time that `run` reports `program`.
  bool note(const std::string& run, const std::string& program, const std::string& reason) {
    const bool has_room = programs_.size() < most_programs || programs_.contains(program);
    Entry& entry = programs_[has_room ? program : "(other programs)"];
    entry.reason = reason;
    ++entry.count;
    if (reported_.size() == most_reports) reported_.clear();
    return reported_.insert(mix(mix(0, run), program)).second;
  }
  /// `[{"program", "reason", "count"}]`.
  [[nodiscard]] Value list() const {
    Value list = Value::list();
    for (const auto& [program, entry] : programs_) {
      list.items.push_back(Value::map({{"program", program}, {"reason", entry.reason}, {"count", entry.count}}));
    }
    return list;
  }

 private:
  /// Any client may report, so both tables are bounded.
  static constexpr size_t most_programs = 256;
  static constexpr size_t most_reports = 16384;

  struct Entry {
    std::string reason;
    uint64_t count = 0;
  };

  std::map<std::string, Entry> programs_;
  std::set<uint64_t> reported_;
};

struct RuntimeContext {
  /// From any thread: has Runtime::poll called soon.
  void wake() const { ::eventfd_write(wake_event.get(), 1); }
  template <class... Arguments>
  void log(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    notes.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  void poll_by(Instant time) { next_poll = std::min(next_poll, time); }

  std::filesystem::path directory;
  Namespace names;
  /// These two are declared before the stacks, which need them to stop.
  QueueTable queues;
  Descriptor wake_event{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  StackTable stacks{};
  TokenTable tokens{};
  UngovernedPrograms ungoverned{};
  /// Only a daemon has these two.
  std::optional<Journal> journal{};
  std::optional<Sampler> sampler{};
  /// The paths of the placeholders that a daemon leaves for its stores when it stops.
  std::map<StackId, std::string> left_placeholders{};
  /// When Runtime::poll has to look at the stacks that are starting or have failed.
  Instant next_poll = Instant::max();
  /// Lines for the log.
  std::vector<std::string> notes{};
  bool has_recovered = false;
  bool is_upgrading = false;
  bool is_stopping = false;
};

}  // namespace weir
