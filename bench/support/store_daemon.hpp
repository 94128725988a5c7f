// A daemon with one stack that stores something in an image.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "bench/support/process.hpp"

namespace weir::bench {

/// A virtual machine may hand free memory back to its host, and the first touch of a page then costs more than any work
/// here. Touching some just before a measurement keeps that out of both sides' figures.
inline void warm_free_memory(Bytes size = 1_GiB) {
  ::munmap(::mmap(nullptr, size.count, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), size.count);
}

/// Its directory is in memory, as a real one's is. The image is in `scratch`, where the peers have their files too.
/// Its workers get one core and the caller another: under any other load the scheduler would put both on one.
class StoreDaemon {
 public:
  /// `modules` come before the disk, and `keys` are more of the stack file's.
  StoreDaemon(const Scratch& scratch, const std::string& mount, const std::string& modules,
              const std::string& disk = "", const std::string& keys = "")
      : file_{scratch.write("store.yaml", "{mount: '" + mount + "', " + keys + "modules: [" + modules +
                                              "{type: disk, size: 4GiB, " + disk +
                                              "device: " + scratch.path("store.img") + "}]}")} {
    ::setenv("WEIR_DIR", directory_.c_str(), 1);
    ::sched_getaffinity(0, sizeof allowed_, &allowed_);
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed_)) cpus.push_back(cpu);
    }
    process_.emplace(
        Words{"sh", "-c", R"(exec "$0" daemon --pin "$1" 2>/dev/null)", weir_program(), std::to_string(cpus.back())});
    cpu_set_t own{};
    CPU_SET(cpus.front(), &own);
    ::sched_setaffinity(0, sizeof own, &own);
    await_daemon(directory_);
    mount_stack();
  }
  StoreDaemon(const StoreDaemon&) = delete;
  ~StoreDaemon() {
    ::sched_setaffinity(0, sizeof allowed_, &allowed_);
    process_.reset();
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
  }

  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  void mount_stack() const { output_of({"sh", "-c", R"(exec "$0" mount "$1" 2>/dev/null)", weir_program(), file_}); }

 private:
  cpu_set_t allowed_{};
  std::string file_;
  std::string directory_ = "/dev/shm/weir-bench-" + std::to_string(::getpid());
  std::optional<Process> process_;
};

}  // namespace weir::bench
