// Programs and files for a benchmark. All of these throw when they fail.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>
#include <weir/result.hpp>
#include <weir/units.hpp>

namespace weir::bench {

using Words = std::vector<std::string>;

Words operator+(Words left, const Words& right);

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().text()};
  return detail::unwrap(std::move(result));
}

/// This program, and the `weir` of its build tree.
std::string own_program();
std::string weir_program();

/// A running program, whose output is collected. It is sent SIGTERM if it outlives this.
class Process {
 public:
  explicit Process(const Words& words);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits for its end, and returns what it printed.
  std::string finish();
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  std::string name_;
  pid_t pid_ = 0;
  int output_ = -1;
};

inline std::string output_of(const Words& words) { return Process{words}.finish(); }

/// A number from /proc/PID/status, such as VmRSS in KiB.
double status_field(const std::string& process, const std::string& field);

inline double peak_mebibytes(pid_t process) { return status_field(std::to_string(process), "VmHWM") / 1024; }

/// The processor time that all its threads have had.
double cpu_seconds(pid_t process);

/// A temporary directory. While it lives, WEIR_DIR names a place in it.
class Scratch {
 public:
  /// With `serves_from_memory`, its folder `served` has no disk beneath it.
  explicit Scratch(bool serves_from_memory = false);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::string path(const std::string& name = "") const;
  std::string write(const std::string& name, const std::string& text) const;  // NOLINT(modernize-use-nodiscard)
  /// A file that is all one hole, so that reading it costs no device and little time.
  [[nodiscard]] std::string sparse(const std::string& name, Bytes size) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path in_memory_;
};

/// Returns once the daemon in `directory` answers.
void await_daemon(const std::string& directory);

}  // namespace weir::bench
