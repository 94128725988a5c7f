#include "tools/weir/run/unseen.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <set>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/threads.hpp"
#include "guest/attach/filter.hpp"
#include "guest/door/pacing.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/process_tree.hpp"

namespace weir::cli {
namespace {

/// A process runs at full speed between two samples, and is charged afterwards.
constexpr Duration pacing_interval = 4ms;
constexpr Duration watching_interval = 100ms;
/// Below this, the difference may be no more than libraries, readahead and whole pages written for a few bytes.
constexpr Bytes least_worth_a_warning = 32_MiB;
constexpr Bytes least_mapping = 1_MiB;

/// Without what this process's main thread has moved, such as a trace. That is read last, so it is never too little.
std::array<uint64_t, 2> moved_by_reaped_children() {
  std::array<uint64_t, 2> moved = moved_by(::getpid());
  const std::array<uint64_t, 2> own = moved_by(::getpid(), fmt::format("task/{}/io", ::getpid()));
  std::ranges::transform(moved, own, moved.begin(),
                         [](uint64_t all, uint64_t part) { return all - std::min(all, part); });
  return moved;
}

/// Not a process that somebody else has stopped, which must not be woken, nor one of Weir's, which others wait for.
bool may_be_paused(pid_t process) {
  const std::string status = contents(proc(process, "status"));
  return status.find("\nState:\tT") == std::string::npos && !status.starts_with("Name:\tweir");
}

}  // namespace

Result<std::unique_ptr<UnseenBytes>> UnseenBytes::watch(const RuntimeAddress& runtime, const RunScope& scope,
                                                        const guest::Inheritance& inheritance, bool paces) {
  std::unique_ptr<UnseenBytes> unseen{new UnseenBytes{runtime, scope}};
  if (const std::string_view obstacle = obstacle_to_watching(); !obstacle.empty()) {
    if (paces) return fail("--pace: {}", obstacle);
    return nullptr;
  }
  if (paces) {
    unseen->pacer_ = Descriptor{guest::start_service(inheritance, "pace").release()};
    if (!unseen->pacer_) return fail("--pace: cannot start Weir's supervisor");
    // So that a process stays in sight when its parent ends.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  unseen->at_start_ = moved_by_reaped_children();
  unseen->thread_ = start_thread("weir-watch", [self = unseen.get()] { self->run(); });
  return unseen;
}

void UnseenBytes::run() {
  // The bytes that the candidate processes have moved and not been charged for. They are never charged more.
  Moved owed{};
  // The first samples come soon, so that a short command's mappings are seen too.
  for (Duration pause = pacing_interval;; pause = pacer_ ? pause : std::min(pause * 3 / 2, watching_interval)) {
    std::unique_lock lock{mutex_};
    if (wake_.wait_for(lock, pause, [this] { return is_stopping_.load(); })) return;
    lock.unlock();
    std::array<UnseenIo, 2> unseen_io = look();
    for (size_t direction = 0; pacer_ && direction < unseen_io.size(); ++direction) {
      UnseenIo& found = unseen_io[direction];
      owed[direction] = std::min(owed[direction] + found.bytes, unseen_[direction]);
      if (found.processes.empty()) continue;
      found.bytes = std::exchange(owed[direction], 0);
      // A process is paused while either direction is paid for, whichever direction it moves bytes in.
      const std::vector<pid_t>& others = unseen_io[1 - direction].processes;
      UnseenIo all = found;
      all.processes.insert(all.processes.end(), others.begin(), others.end());
      if (all.bytes > 0) pace(direction, all);
    }
  }
}

void UnseenBytes::stop() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock{mutex_};
    is_stopping_ = true;
  }
  wake_.notify_all();
  if (pacer_) ::shutdown(pacer_.get(), SHUT_RDWR);
  thread_.join();
}

/// Reads parents first: a child that is reaped meanwhile is then missed in one sample, and never counted twice.
std::array<UnseenBytes::UnseenIo, 2> UnseenBytes::look() {
  if (directories_.empty()) counted();
  const Instant now = std::chrono::steady_clock::now();
  std::array<UnseenIo, 2> unseen_io;
  Moved total = moved_by_reaped_children();
  std::map<pid_t, Process> living;
  std::vector<pid_t> tree;
  add_children(::getpid(), tree);
  for (size_t next = 0; next < tree.size(); ++next) {
    const pid_t pid = tree[next];
    Process& process = living[pid] = std::move(processes_[pid]);
    const Moved before = std::exchange(process.moved, moved_by(pid));
    add_children(pid, tree);
    if (process.moved != before && (process.mapped_file.empty() || now - process.maps_read_at > watching_interval)) {
      process.mapped_file = read_maps(pid);
      process.maps_read_at = now;
      has_seen_mapping_ = has_seen_mapping_ || !process.mapped_file.empty();
    }
    for (size_t direction = 0; direction < total.size(); ++direction) {
      total[direction] += process.moved[direction];
      if (process.moved[direction] <= before[direction] || (process.mapped_file.empty() && !governs_everything()))
        continue;
      UnseenIo& found = unseen_io[direction];
      found.bytes += process.moved[direction] - before[direction];
      found.processes.push_back(pid);
      if (found.path.empty()) found.path = process.mapped_file;
    }
  }
  processes_ = std::move(living);

  // The stacks' counters are read last, so that a call which ends meanwhile is not taken for unseen.
  const bool has_changed = std::exchange(total_, total) != total;
  const std::optional<Moved> seen = has_changed || is_stopping_ ? counted() : std::nullopt;
  for (size_t direction = 0; seen && direction < total.size(); ++direction) {
    unseen_[direction] = total[direction] - std::min(total[direction], at_start_[direction] + (*seen)[direction]);
    counted_ = (*seen)[0] + (*seen)[1];
  }
  return unseen_io;
}

/// Stacks on one directory add their limits up, and each counts the same bytes.
std::optional<UnseenBytes::Moved> UnseenBytes::counted() {
  if (!client_) {
    Result<control::Client> client = control::Client::connect(runtime_.directory, 1s);
    if (!client) client = control::Client::connect_abstract(runtime_.socket, 1s);
    if (!client) return std::nullopt;
    client_.emplace(std::move(*client));
  }
  const Result<Value> statistics = client_->call("stats");
  if (!statistics) {
    client_.reset();
    return std::nullopt;
  }
  std::map<std::string, Moved> by_directory;
  for (const Value& stack : items_at(*statistics, "stacks")) {
    const std::string& mount = text_at(stack, "mount");
    if (!mount.starts_with("fs::")) continue;
    Moved sum{};
    for (const Value& channel : items_at(stack, "channels")) {
      sum = {sum[0] + number_in(text_at(channel, "read_bytes")), sum[1] + number_in(text_at(channel, "write_bytes"))};
    }
    Moved& most = by_directory[mount.substr(4)];
    most = {std::max(most[0], sum[0]), std::max(most[1], sum[1])};
  }
  Moved all{};
  directories_ = scope_.paths;
  for (const auto& [directory, moved] : by_directory) {
    all = {all[0] + moved[0], all[1] + moved[1]};
    if (scope_.paths.empty()) directories_.push_back(directory);
  }
  return all;
}

void UnseenBytes::pace(size_t direction, const UnseenIo& unseen_io) {
  guest::PacingOrder order{.op = static_cast<Op>(direction), .bytes = Bytes{unseen_io.bytes}};
  size_t count = 0;
  for (const pid_t process : unseen_io.processes) {
    if (count < order.processes.size() && may_be_paused(process)) order.processes[count++] = process;
  }
  if (count == 0) return;
  (unseen_io.path.empty() ? "/" : unseen_io.path).copy(order.path.data(), order.path.size());
  char answer = 0;
  if (::send(pacer_.get(), &order, sizeof order, MSG_NOSIGNAL) > 0 && ::recv(pacer_.get(), &answer, 1, 0) == 1) {
    paced_ += unseen_io.bytes;
    unseen_[direction] -= unseen_io.bytes;
    return;
  }
  // The command's end cuts the answer off, but not the charge.
  if (is_stopping_) paced_ += unseen_io.bytes;
  // The pacer may have died while the processes were stopped.
  for (const pid_t process : std::span{order.processes}.first(count)) ::kill(process, SIGCONT);
}

std::string UnseenBytes::read_maps(pid_t process) {
  const std::string maps = contents(proc(process, "maps"));
  std::map<std::string_view, uint64_t> sizes;
  std::set<std::string_view> libraries;
  for (std::string_view rest = maps; !rest.empty();) {
    std::string_view line = guest::take_until(rest, "\n");
    const std::string_view path = guest::tail_of(line, line.find('/'));
    if (path.empty()) continue;
    const uint64_t start = number_in(guest::take_until(line, "-"), 16);
    sizes[path] += number_in(guest::take_until(line, " "), 16) - start;
    if (guest::take_until(line, " ").find('x') != std::string_view::npos) libraries.insert(path);
  }
  std::erase_if(sizes, [&](const auto& entry) {
    const auto& [path, size] = entry;
    const bool is_code = libraries.contains(path) || is_within(path, "/usr/lib/locale");
    if (is_code && !path.starts_with("/memfd:")) code_sizes_[std::string{path}] = size;
    return is_code || size < least_mapping.count || !governs(path);
  });
  const auto largest = std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; });
  return std::string{largest != sizes.end() ? largest->first : ""};
}

bool UnseenBytes::governs(std::string_view path) const {
  const auto holds = [&](const std::string& directory) { return is_within(path, directory); };
  // These paths name memory, and not files.
  const bool is_memory = path.starts_with("/memfd:") || path.starts_with("/SYSV") || path.starts_with("/[") ||
                         path.starts_with("/dev/zero") || path.starts_with("/dev/shm/");
  return !is_memory && std::ranges::any_of(directories_, holds) && std::ranges::none_of(scope_.excepted, holds);
}

/// If this is false, the unseen bytes include I/O that the run was never meant to govern.
bool UnseenBytes::governs_everything() const {
  return scope_.excepted.empty() && scope_.exempt.empty() && std::ranges::count(directories_, "/") > 0;
}

void UnseenBytes::finish() {
  stop();
  look();
  // Programs and libraries are paged in too, and a short-lived program may not have been sampled at all.
  uint64_t bytes = has_seen_mapping_ ? unseen_[0] : 0;
  for (const auto& [path, size] : code_sizes_) bytes -= std::min(bytes, size);
  if (has_seen_mapping_ || governs_everything()) bytes += unseen_[1];
  if (bytes < least_worth_a_warning.count || bytes < counted_ / 4) return;
  say(fmt::format("warning: {} moved ungoverned, as through mapped files{}", rounded_bytes(static_cast<double>(bytes)),
                  pacer_ ? "" : "; --pace charges such bytes"));
}

void UnseenBytes::add_to(Value& statistics) const {
  statistics.add("ungoverned_bytes", unseen_[0] + unseen_[1]);
  statistics.add("ungoverned_read_bytes", unseen_[0]);
  statistics.add("ungoverned_write_bytes", unseen_[1]);
  statistics.add("paced_bytes", paced_);
}

}  // namespace weir::cli
