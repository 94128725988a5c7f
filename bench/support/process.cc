#include "bench/support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "base/rpc_client.hpp"

namespace weir::bench {

namespace fs = std::filesystem;

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::string own_program() { return fs::read_symlink("/proc/self/exe"); }
std::string weir_program() { return fs::path{own_program()}.parent_path().parent_path() / "bin" / "weir"; }

Process::Process(const Words& words) : name_{words.front()} {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) pointers[index] = const_cast<char*>(words[index].c_str());
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error{"no pipe"};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int error = ::posix_spawnp(&pid_, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  output_ = ends[0];
  if (error != 0) {
    ::close(output_);
    throw std::runtime_error{"cannot run " + name_};
  }
}

Process::~Process() {
  ::close(output_);
  if (pid_ != 0 && ::kill(pid_, SIGTERM) == 0) ::waitpid(pid_, nullptr, 0);
}

std::string Process::finish() {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(output_, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), static_cast<size_t>(size));
  }
  int status = 0;
  ::waitpid(std::exchange(pid_, 0), &status, 0);
  if (status != 0) throw std::runtime_error{name_ + " failed"};
  return text;
}

double status_field(const std::string& process, const std::string& field) {
  std::ifstream status{"/proc/" + process + "/status"};
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ':')) return std::stod(line.substr(field.size() + 1));
  }
  throw std::runtime_error{"no " + field + " for process " + process};
}

double cpu_seconds(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &time) != 0)
    throw std::runtime_error{"no clock for process " + std::to_string(process)};
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

Scratch::Scratch(bool serves_from_memory) {
  std::string name = fs::temp_directory_path() / "weir-bench-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make " + name};
  path_ = fs::canonical(name);
  ::setenv("WEIR_DIR", path("runtime").c_str(), 1);
  if (!serves_from_memory) return;
  in_memory_ = "/dev/shm" / path_.filename();
  fs::create_directory(in_memory_);
  fs::create_directory_symlink(in_memory_, path("served"));
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (!in_memory_.empty()) fs::remove_all(in_memory_, ignored);
}

std::string Scratch::path(const std::string& name) const { return name.empty() ? path_ : path_ / name; }

std::string Scratch::write(const std::string& name, const std::string& text) const {
  fs::create_directories((path_ / name).parent_path());
  std::ofstream{path(name)} << text;
  return path(name);
}

std::string Scratch::sparse(const std::string& name, Bytes size) const {
  fs::resize_file(write(name, ""), size.count);
  return path(name);
}

void await_daemon(const std::string& directory) {
  for (int tries = 0; !control::Client::connect(directory); ++tries) {
    if (tries == 10'000) throw std::runtime_error{"the daemon does not answer"};
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace weir::bench
