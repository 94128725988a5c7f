#include "bench/support/file_work.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <latch>
#include <map>
#include <random>

#include "base/descriptor.hpp"
#include "base/resource_limits.hpp"
#include "bench/support/row.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

constexpr size_t page = (4_KiB).count;
constexpr size_t small_file = (16_KiB).count;
constexpr size_t cold_files = 16;

/// The steps of Filebench's personalities, on one thread. File sizes are spread evenly around their mean.
class Mix {
 public:
  Mix(const std::string& directory, size_t count, size_t mean_size) : mean_size_{mean_size} {
    for (size_t index = 0; index < count; ++index) {
      const std::string parent = directory + "/d" + std::to_string(index % 20);
      ::mkdir(parent.c_str(), 0755);
      write(paths_.emplace_back(parent + "/file" + std::to_string(index)), O_CREAT, mean_size);
    }
    log_ = ::open((directory + "/log").c_str(), O_CREAT | O_WRONLY | O_APPEND, 0644);
    require(::syncfs(log_) == 0);
    // Filebench measures a steady state.
    for (const std::string& path : paths_) read(path);
  }

  void cycle() {
    const std::string path = paths_[0] + ".new";
    struct stat status {};
    write(path, O_CREAT | O_EXCL, mean_size_);
    require(::stat(path.c_str(), &status) == 0 && ::unlink(path.c_str()) == 0);
  }

  void mail() {
    const std::string& replaced = any();
    require(::unlink(replaced.c_str()) == 0);
    write(replaced, O_CREAT, mean_size_, true);
    const std::string& answered = any();
    read(answered);
    write(answered, O_APPEND, mean_size_ / 2, true);
    read(any());
  }

  void web() {
    for (int count = 0; count < 10; ++count) read(any());
    require(::write(log_, room_.data(), 1 + random_() % mean_size_) > 0);
  }

  void file_server() {
    const std::string& replaced = any();
    struct stat status {};
    require(::unlink(replaced.c_str()) == 0);
    write(replaced, O_CREAT, mean_size_);
    write(any(), O_APPEND, (8_KiB).count);
    read(any());
    require(::stat(any().c_str(), &status) == 0);
  }

 private:
  const std::string& any() { return paths_[random_() % paths_.size()]; }

  void write(const std::string& path, int flags, size_t mean_size, bool syncs = false) {
    const int file = ::open(path.c_str(), O_WRONLY | flags, 0644);
    require(::write(file, room_.data(), 1 + random_() % (2 * mean_size)) > 0 && (!syncs || ::fsync(file) == 0) &&
            ::close(file) == 0);
  }

  void read(const std::string& path) {
    const int file = ::open(path.c_str(), O_RDONLY);
    require(::read(file, room_.data(), room_.size()) > 0 && ::close(file) == 0);
  }

  size_t mean_size_;
  std::vector<std::string> paths_;
  std::mt19937_64 random_;
  std::string room_ = std::string((1_MiB).count, 'x');
  int log_;
};

struct Personality {
  size_t files;
  size_t mean_size;
  int loops;
  void (Mix::*loop)();
};

const std::map<std::string, Personality> personalities{{"cycle", {1, 1024, 50'000, &Mix::cycle}},
                                                       {"mail", {1000, 16384, 300, &Mix::mail}},
                                                       {"web", {1000, 16384, 5000, &Mix::web}},
                                                       {"file_server", {2000, 131072, 3000, &Mix::file_server}}};

Descriptor open_file(const std::string& path, int flags) {
  Descriptor file{::open(path.c_str(), flags | O_CLOEXEC, 0644)};
  require(static_cast<bool>(file));
  return file;
}

void write_file(const std::string& path, const std::string& data) {
  require(::write(open_file(path, O_CREAT | O_WRONLY).get(), data.data(), data.size()) == std::ssize(data));
}

void sync_files(const std::string& directory) { require(::syncfs(open_file(directory, O_RDONLY).get()) == 0); }

/// `count` paths in twenty new directories.
std::vector<std::string> spread_paths(const std::string& directory, size_t count) {
  constexpr size_t directories = 20;
  std::vector<std::string> paths;
  for (size_t index = 0; index < count; ++index) {
    const std::string parent = directory + "/d" + std::to_string(index % directories);
    if (index < directories) require(::mkdir(parent.c_str(), 0755) == 0);
    paths.push_back(parent + "/file" + std::to_string(index));
  }
  return paths;
}

/// A new file that has been synced and then read, for 4 KiB calls at random places.
class alignas(64) CachedFile {
 public:
  CachedFile(const std::string& path, Bytes size) : pages_{size.count / page} {
    write_file(path, std::string(size.count, 'x'));
    file_ = open_file(path, O_RDWR);
    require(::fsync(file_.get()) == 0);
    for (size_t index = 0; index < pages_; ++index) read(index);
  }

  void read() { read(random_() % pages_); }
  void write() { require(::pwrite(file_.get(), room_.data(), page, offset_of(random_() % pages_)) == page); }

 private:
  static off_t offset_of(size_t index) { return static_cast<off_t>(index * page); }
  void read(size_t index) { require(::pread(file_.get(), room_.data(), page, offset_of(index)) == page); }

  std::array<char, page> room_{};
  size_t pages_;
  Descriptor file_;
  std::minstd_rand random_;
};

/// Starts `work(index)` in `count` threads at once, and returns the seconds until the last has finished.
double seconds_in_threads(size_t count, const std::function<void(size_t index)>& work) {
  std::latch ready{static_cast<ptrdiff_t>(count)};
  std::latch start{1};
  std::vector<std::future<void>> threads;
  for (size_t index = 0; index < count; ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      ready.count_down();
      start.wait();
      work(index);
    }));
  }
  ready.wait();
  return seconds_of([&] {
    start.count_down();
    for (std::future<void>& thread : threads) thread.get();
  });
}

/// Repeats `step(index)` in each thread for a fixed time, so that a slow file system takes no longer to measure.
template <class Step>
double steps_a_second(size_t threads, Step step) {
  constexpr int steps_between_clock_reads = 64;
  std::atomic<uint64_t> total = 0;
  const Instant end = std::chrono::steady_clock::now() + 400ms;
  const double seconds = seconds_in_threads(threads, [&](size_t index) {
    uint64_t steps = 0;
    for (; std::chrono::steady_clock::now() < end; steps += steps_between_clock_reads) {
      for (int count = 0; count < steps_between_clock_reads; ++count) step(index);
    }
    total += steps;
  });
  return static_cast<double>(total) / seconds;
}

std::string cold_file(const std::string& directory, size_t index) {
  return directory + "/cold" + std::to_string(index);
}

void stat_file(const std::string& path) {
  struct stat status {};
  require(::stat(path.c_str(), &status) == 0);
}

/// With no configuration of the user's, which could turn on a file system monitor.
Words git_in(const std::string& tree) {
  return {"env", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "git", "-C", tree};
}

}  // namespace

void require(bool holds) {
  if (!holds) throw std::runtime_error{std::string{"a call failed: "} + std::strerror(errno)};
}

Figures cached_preads(const std::string& directory) {
  CachedFile file{directory + "/file", 16_MiB};
  return {steps_a_second(1, [&](size_t /*thread*/) { file.read(); })};
}

Figures small_file_reads(const std::string& directory) {
  const std::vector<std::string> paths = spread_paths(directory, 1000);
  std::string data(small_file, 'x');
  for (const std::string& path : paths) write_file(path, data);
  sync_files(directory);
  const auto read = [&](const std::string& path) {
    require(::read(open_file(path, O_RDONLY).get(), data.data(), small_file) == small_file);
  };
  std::ranges::for_each(paths, read);
  std::minstd_rand random;
  return {steps_a_second(1, [&](size_t /*thread*/) { read(paths[random() % paths.size()]); })};
}

Figures small_file_creations(const std::string& directory) {
  const std::vector<std::string> paths = spread_paths(directory, 10'000);
  const std::string data(small_file, 'x');
  warm_free_memory();
  const double seconds = seconds_of([&] {
    for (const std::string& path : paths) write_file(path, data);
  });
  return {static_cast<double>(paths.size()) / seconds};
}

Figures mix(const std::string& directory, const std::string& personality, int scale) {
  const Personality& chosen = personalities.at(personality);
  Mix files{directory, chosen.files * scale, chosen.mean_size};
  warm_free_memory();
  return {1e9 / nanoseconds_each(chosen.loops * scale, [&] { (files.*chosen.loop)(); })};
}

int loops_of_mix(const std::string& personality) { return personalities.at(personality).loops; }

Figures thread_scaling(const std::string& directory, bool is_write) {
  constexpr std::array<size_t, 3> counts{1, 2, 16};
  std::vector<CachedFile> files;
  for (const std::string& path : spread_paths(directory, counts.back())) files.emplace_back(path, 2_MiB);
  Figures rates;
  for (const size_t count : counts) {
    sync_files(directory);
    if (is_write) warm_free_memory();
    rates.push_back(
        steps_a_second(count, [&](size_t thread) { is_write ? files[thread].write() : files[thread].read(); }));
  }
  return rates;
}

Figures opens_among_open_files(const std::string& directory) {
  constexpr std::array<size_t, 2> counts{1000, 16'000};
  raise_to_hard_limit(RLIMIT_NOFILE);
  const std::vector<std::string> paths = spread_paths(directory, counts.back() + 1);
  for (const std::string& path : paths) open_file(path, O_CREAT | O_WRONLY);
  sync_files(directory);
  std::vector<Descriptor> held;
  Figures times;
  for (const size_t count : counts) {
    while (held.size() < count) held.push_back(open_file(paths[held.size()], O_RDONLY));
    times.push_back(1e6 / steps_a_second(1, [&](size_t /*thread*/) { open_file(paths.back(), O_RDONLY); }));
  }
  return times;
}

Figures write_cold_files(const std::string& directory) {
  // Large enough that no read of the device brings in a part of two files.
  for (size_t index = 0; index < cold_files; ++index)
    write_file(cold_file(directory, index), std::string((1_MiB).count, 'x'));
  return {};
}

Figures cached_reads_beside_cold_read(const std::string& directory) {
  const Descriptor cached = open_file(cold_file(directory, 0), O_RDONLY);
  const Descriptor cold = open_file(cold_file(directory, cold_files / 2), O_RDONLY);
  const auto read = [](const Descriptor& file) {
    std::array<char, page> room{};
    return 1e3 * seconds_of([&] { require(::pread(file.get(), room.data(), page, 0) == page); });
  };
  read(cached);
  std::future<double> cold_read = std::async(std::launch::async, read, std::cref(cold));
  double slowest = 0;
  do {
    slowest = std::max(slowest, read(cached));
  } while (cold_read.wait_for(100us) != std::future_status::ready);
  return {slowest, cold_read.get()};
}

Figures cold_stats(const std::string& directory) {
  // Brings in what all the files share, such as their directory.
  stat_file(cold_file(directory, 0));
  const double one = seconds_in_threads(1, [&](size_t /*thread*/) { stat_file(cold_file(directory, 2)); });
  const double eight = seconds_in_threads(8, [&](size_t thread) { stat_file(cold_file(directory, 4 + thread)); });
  return {1e3 * eight, 1e3 * one};
}

void pack_headers(const std::string& directory) {
  output_of({"tar", "cf", directory + "/include.tar", "-C", "/usr", "include"});
  // Every file counts as big, and so goes straight into one pack, as in a clone.
  const Words git =
      git_in("/usr/include") + Words{"--git-dir", directory + "/include.git", "-c", "core.compression=1",
                                     "-c",        "core.bigFileThreshold=1",  "-c", "gc.auto=0",
                                     "-c",        "user.name=bench",          "-c", "user.email=bench@localhost"};
  output_of(git + Words{"-c", "init.defaultBranch=main", "init", "--quiet"});
  output_of(git + Words{"config", "core.bare", "false"});
  output_of(git + Words{"add", "--force", "."});
  output_of(git + Words{"commit", "--quiet", "--message", "headers"});
}

Figures real_programs(const std::string& directory, const std::string& packed) {
  const std::string tree = directory + "/include";
  const auto seconds_of_second_run = [](const Words& command, bool has_output) {
    const auto run = [&] {
      if (output_of(command).empty() == has_output) throw std::runtime_error{"the extracted tree is not the original"};
    };
    run();
    return seconds_of(run);
  };
  warm_free_memory();
  const double tar = seconds_of([&] {
    output_of({"tar", "xf", packed + "/include.tar", "--no-same-owner", "-C", directory});
  });
  sync_files(directory);
  const double grep = seconds_of_second_run({"grep", "-r", "pthread_mutexattr_setrobust", tree}, true);
  output_of({"cp", "-r", packed + "/include.git", tree + "/.git"});
  sync_files(directory);
  return {tar, grep, seconds_of_second_run(git_in(tree) + Words{"status", "--porcelain"}, false)};
}

}  // namespace weir::bench
