#include "call_paths.hpp"

#include <filesystem>

#include "copies.hpp"
#include "guest/attach/redirected_directory.hpp"
#include "opened_names.hpp"

namespace weir::supervisor {
namespace {

long put(std::string_view target, std::span<char> text) {
  return static_cast<long>(target.copy(text.data(), text.size()));
}

std::string_view beneath(std::string_view root, std::string_view path) {
  if (root.empty() || !is_within(path, root)) return path;
  return path.size() == root.size() ? "/" : path.substr(root.size());
}

constinit std::atomic<bool> has_seen_inheritance = false;

/// The first program's directories keep their real names, whatever is redirected to them later.
void note_inheritance(const Task& task) {
  note_direct_open(task.real_path(AT_FDCWD));
  std::error_code error;
  for (std::filesystem::directory_iterator each{"/proc/" + std::to_string(task.thread()) + "/fd", error}, end;
       !error && each != end; each.increment(error)) {
    note_direct_open(link_target(AT_FDCWD, each->path()));
  }
}

}  // namespace

Name read_name(Task& task, uint64_t address, const Side& side) {
  if (address == 0) return std::nullopt;
  Name name = task.read_text(address);
  if (!name) return "";
  const bool allows_empty = side.op == Op::readlink || (side.op != Op::open && (side.flags & AT_EMPTY_PATH) != 0);
  return name->empty() && allows_empty ? std::nullopt : name;
}

CallPaths::CallPaths(Call& call) : call_{call}, task_{call.task()} {
  needs = call.needs();
  if (includes(needs, Needs::redirects) && !has_seen_inheritance.exchange(true)) note_inheritance(task_);
}

void CallPaths::add(Side side, int descriptor, Name name) {
  Operand& operand = operands_[count_];
  operand.descriptor = descriptor;
  operand.name = std::move(name);
  const bool is_exact = includes(needs, Needs::exact_paths);
  if (!operand.name) {
    side.flags |= call_flag::on_descriptor;
    if (is_exact) {
      operand.path = task_.real_path(descriptor);
      if (includes(needs, Needs::copies)) {
        side.copy.descriptor = std::max(descriptor, -1);
        side.copy.tag = copy_tag_of(task_, descriptor);
      }
      if (side.copy.tag != 0) operand.path = std::string{source_of_copy(operand.path)};
      restore_name(operand.path, descriptor);
      operand.location.set_opened(operand.path);
    } else if (const std::optional<OpenFile> file = descriptor != AT_FDCWD ? task_.file(descriptor) : std::nullopt) {
      operand.path = file->path;
    }
  } else if (is_exact || includes(needs, Needs::durations)) {
    std::string origin = operand.name->starts_with('/') ? "" : task_.real_path(descriptor);
    operand.starts_redirected = !origin.empty() && restore_name(origin, descriptor);
    // A look at the last name would take the time that the call is to be measured by.
    const bool follows = is_exact && guest::follows_last_link(side, *operand.name);
    const bool is_too_long = origin.size() + NAME_MAX + 1 >= PATH_MAX && task_.has_too_long_a_path(descriptor);
    operand.meets_proc =
        walk(operand.location, {origin, operand.starts_redirected, is_too_long}, *operand.name, follows) ||
        is_within(operand.location.named(), "/proc");
    if (!operand.location.named().empty()) operand.path.append(prefix_).append(operand.location.named());
  } else if (!operand.name->empty()) {
    operand.path = task_.resolve(descriptor, *operand.name);
  }
  if (is_exact) operand.location.describe(side);
  if (!prefix_.empty()) side.copy.takes_answer = false;
  side.path = operand.path;
  if (includes(needs, Needs::copies) && guest::outdates_copies(side) &&
      (side.op != Op::lock || (side.flags & call_flag::sets) != 0))
    move_copies_of(call_, operand.path);
  sides_[count_++] = side;
  if (count_ < 2) return;
  sides_[0].target = sides_[1].path;
  sides_[1].target = sides_[0].path;
}

bool CallPaths::restore_name(std::string& path, int descriptor) const {
  if (!includes(needs, Needs::redirects)) return false;
  if (descriptor == AT_FDCWD && !task_.directory_variable().empty()) {
    guest::PathText directory;
    if (guest::rename_directory(task_.directory_variable(), directory << path)) {
      path = directory.view();
      return true;
    }
  }
  return restore_opened_name(path, {task_.caller().pid, descriptor});
}

bool CallPaths::walk(guest::Location& location, guest::Origin origin, std::string_view name, bool follows) {
  prefix_ = task_.link("root");
  // After a chroot, a directory may still lie outside the root. The supervisor's own view then serves.
  const bool is_outside = !origin.path.empty() && !prefix_.empty() && !is_within(origin.path, prefix_);
  root_ = guest::open_scoped(is_outside ? "/" : task_.route_to(AT_FDCWD, "/").c_str(), O_PATH);
  if (is_outside || prefix_ == "/") prefix_.clear();
  origin.path = beneath(prefix_, origin.path);
  has_met_proc_ = false;
  is_walking_ = true;
  location.resolve(*this, origin, name, follows);
  is_walking_ = false;
  return has_met_proc_;
}

long CallPaths::read_link(const char* path, std::span<char> text) {
  const std::string_view name = path;
  if (!is_within(name, "/proc")) return system_call(SYS_readlinkat, root_.get(), path + 1, text.data(), text.size());
  has_met_proc_ = true;
  proc_target_.clear();
  const std::string process = std::to_string(task_.caller().pid);
  if (name == "/proc/self") return put(process, text);
  if (name == "/proc/thread-self") return put(process + "/task/" + std::to_string(task_.thread()), text);
  // The thread's own /proc may number processes otherwise.
  const long length = is_within(name, "/proc/" + process)
                          ? bare_readlink(path, text.data(), text.size())
                          : system_call(SYS_readlinkat, root_.get(), path + 1, text.data(), text.size());
  if (length <= 0 || text[0] != '/') return length;
  proc_target_.assign(text.data(), static_cast<size_t>(length));
  return put(beneath(prefix_, proc_target_), text);
}

void CallPaths::find_redirected_name(std::string_view link, guest::PathText& name) {
  const bool is_descriptor = link.find("/fd/") != std::string_view::npos;
  // The call may write the file.
  if (const std::string_view source = source_of_copy(proc_target_); !source.empty()) {
    name << source;
    return;
  }
  if (!is_descriptor && !link.ends_with("/cwd")) return;
  const int descriptor = is_descriptor ? static_cast<int>(number_in(guest::base_name(link))) : AT_FDCWD;
  if (std::string path = std::exchange(proc_target_, {}); !path.empty() && restore_name(path, descriptor))
    name << beneath(prefix_, path);
}

guest::PathDoor::Decision CallPaths::ask(const Side& implied) {
  if (is_interrupted_) return {.error = restart};
  const std::string path = (is_walking_ ? prefix_ : "") + std::string{implied.path};
  Side side = implied;
  side.path = path;
  // The supervisor would look at the source by another root.
  if (!prefix_.empty()) side.copy.takes_answer = false;
  SupervisedAdmission admission{task_, call_, {&side, 1}, 0_B};
  const SupervisedAdmission::Outcome outcome = admission.admit({});
  is_interrupted_ = outcome == SupervisedAdmission::Outcome::abandoned;
  if (outcome == SupervisedAdmission::Outcome::granted) admission.finish(0, Ending::untimed);
  return {is_interrupted_ ? restart : admission.refusal(), admission.state(0)};
}

int CallPaths::settle(const guest::Admission& admission) {
  for (size_t index = 0; index < count_ && includes(needs, Needs::exact_paths); ++index) {
    const int error = operands_[index].location.settle(*this, sides_[index], admission.state(index));
    if (error != 0) return error;
  }
  return 0;
}

Reply CallPaths::imply(std::string_view what) {
  Side& side = sides_[0];
  side.flags |= call_flag::is_implied;
  auto [error, state] = ask(side);
  if (error == 0) error = operands_[0].location.settle(*this, side, state);
  if (error != 0) return -error;
  // A search along PATH must go on past a file that is missing.
  const char* actual = operands_[0].actual();
  if (actual != nullptr && side.op != Op::mknod && bare_access(actual, F_OK) == -ENOENT) return -ENOENT;
  const bool is_chdir = call_.shape().number == SYS_chdir;
  // git enters the directory that it is in already.
  if (is_chdir && actual != nullptr && task_.real_path(AT_FDCWD) == actual) return 0;
  const Reply reply = leave_to_thread(what, "under the seccomp filter only the program itself can make that call");
  if (is_chdir && !reply) note_working_directory(operands_[0]);
  return reply;
}

void CallPaths::note_working_directory(const Operand& operand) const {
  if (!operand.location.is_redirected()) return note_direct_open(operand.path);
  std::string_view actual = operand.actual();
  if (actual.ends_with("/.")) actual.remove_suffix(1);
  if (actual.ends_with('/')) actual.remove_suffix(1);
  note_redirected_open(std::string{actual}, operand.path, {task_.caller().pid, AT_FDCWD});
}

const Operand* CallPaths::diverted() const {
  const auto found = std::ranges::find_if(operands(), &Operand::actual);
  return found != operands().end() ? &*found : nullptr;
}

/// A name that stays within a redirected directory leads the kernel to the right file too.
bool CallPaths::is_reached_by_thread(const Operand& operand) {
  if (operand.actual() == nullptr) return true;
  if (!operand.starts_redirected || !operand.name) return false;
  const Side& side = sides_[static_cast<size_t>(&operand - operands_.data())];
  guest::Location unaided;
  const Needs all = std::exchange(needs, Needs::exact_paths);
  walk(unaided, {task_.real_path(operand.descriptor)}, *operand.name, guest::follows_last_link(side, *operand.name));
  needs = all;
  const std::string_view actual = operand.actual();
  const std::string_view ending = guest::tail_of(actual, unaided.named().size());
  return prefix_.empty() && actual.starts_with(unaided.named()) && (ending.empty() || ending == "/" || ending == "/.");
}

Reply CallPaths::leave_to_thread(std::string_view what, std::string_view cause) {
  for (const Operand& operand : operands()) {
    if (!is_reached_by_thread(operand)) return call_.fail_redirect(what, operand.path, cause);
  }
  return proceed;
}

bool CallPaths::leads_through_proc(const Operand& operand) {
  guest::Location whole;
  return walk(whole, {}, operand.path, true);
}

}  // namespace weir::supervisor
