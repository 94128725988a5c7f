// labfs through its doors, beside the kernel's file system that holds its image, the bare driver, and bindfs.
#include <fcntl.h>
#include <sys/stat.h>
#include <weir/store.h>

#include <cstring>
#include <map>
#include <random>
#include <weir/client.hpp>

#include "bench/support/row.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

constexpr int rounds = 3;
constexpr size_t large_call = (1_MiB).count;
constexpr size_t large_file = (256_MiB).count;

const std::string bare = "{type: labfs}, {type: labkvs}, ";
const std::string checked = "{type: permissions}, " + bare;

void require(bool holds) {
  if (!holds) throw std::runtime_error{std::string{"a call failed: "} + std::strerror(errno)};
}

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
    for (int page = 0; page < 10; ++page) read(any());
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
  std::string room_ = std::string(large_call, 'x');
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

/// Prints loops a second.
const Subject mix{
    "mix", [](const Words& words) {
      const Personality& personality = personalities.at(words.at(0));
      const int scale = words.size() > 2 ? std::stoi(words[2]) : 1;
      Mix files{words.at(1), personality.files * scale, personality.mean_size};
      warm_free_memory();
      std::printf("%f\n", 1e9 / nanoseconds_each(personality.loops * scale, [&] { (files.*personality.loop)(); }));
      return 0;
    }};

double mix_in_labfs(const std::string& name, const std::string& modules) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "fs::" + scratch.path("lab"), modules};
  return std::stod(output_of({weir_program(), "run", "--", own_program(), "mix", name, scratch.path("lab")}));
}

double mix_in_kernel(const std::string& name) {
  const Scratch scratch;
  return std::stod(output_of({own_program(), "mix", name, scratch.path()}));
}

Row against_kernel(const std::string& name, double target) {
  return {name + "/kernel", "loop/s", at_least(target), [=] {
            return alternate(
                rounds, [&] { return mix_in_labfs(name, checked); }, [&] { return mix_in_kernel(name); });
          }};
}

[[maybe_unused]] const std::array mixes{against_kernel("cycle", 2), against_kernel("mail", 1.6),
                                        against_kernel("web", 1.6), against_kernel("file_server", 1.6)};

const Tenfold many_files{"the web server, files and loops", 1,
                         [](size_t scale) {
                           const Scratch scratch;
                           const StoreDaemon daemon{scratch, "fs::" + scratch.path("lab"), checked};
                           const double rate =
                               std::stod(output_of({weir_program(), "run", "--", own_program(), "mix", "web",
                                                    scratch.path("lab"), std::to_string(scale)}));
                           const auto loops = static_cast<double>(personalities.at("web").loops * scale);
                           return Usage{loops / rate, peak_mebibytes(daemon.pid())};
                         },
                         1};

const Row unchecked{"cycle_without_permissions/with", "loop/s", {}, [] {
                      return alternate(
                          2 * rounds + 1, [] { return mix_in_labfs("cycle", bare); },
                          [] { return mix_in_labfs("cycle", checked); });
                    }};

/// MiB a second, of writing a large file and syncing it, or of reading it afterwards.
double stream(bool is_write, const std::function<int64_t(bool is_write, char* data, size_t offset)>& transfer,
              const std::function<int()>& sync, size_t read_passes = 1) {
  std::string data(large_call, 'x');
  warm_free_memory();
  const auto pass = [&](bool writes) {
    return seconds_of([&] {
      for (size_t offset = 0; offset < large_file; offset += large_call)
        require(transfer(writes, data.data(), offset) == large_call);
      require(!writes || sync() == 0);
    });
  };
  const double writing = pass(true);
  std::vector<double> readings(is_write ? 0 : read_passes);
  for (double& reading : readings) reading = pass(false);
  return static_cast<double>(large_file) / large_call / (is_write ? writing : quantile(readings, 0.5));
}

double stream_natively(bool is_write, bool has_labfs, const std::string& disk) {
  const Scratch scratch;
  const std::string name = has_labfs ? "fs::/lab" : "blk::/disk";
  const StoreDaemon daemon{scratch, name, has_labfs ? bare : "", disk};
  const client::Stack opened{name};
  weir_stack* stack = opened.get();
  const weir_file file = has_labfs ? weir_file_open(stack, WEIR_ROOT, "large", O_CREAT | O_RDWR, 0644) : 0;
  const auto transfer = [&](bool writes, char* data, size_t offset) {
    if (!has_labfs)
      return writes ? weir_write(stack, data, large_call, offset) : weir_read(stack, data, large_call, offset);
    return writes ? weir_file_write(stack, file, data, large_call, offset)
                  : weir_file_read(stack, file, data, large_call, offset);
  };
  return stream(
      is_write, transfer, [&] { return weir_flush(stack); }, disk.empty() ? 9 : 1);
}

/// The file is opened anew to be read, which empties the kernel's cache of the mount but not that of what lies below.
double stream_through(bool is_write, const std::string& directory) {
  const std::string path = directory + "/large";
  int file = ::open(path.c_str(), O_CREAT | O_WRONLY, 0644);
  const auto transfer = [&](bool writes, char* data, size_t /*offset*/) {
    return writes ? ::write(file, data, large_call) : ::read(file, data, large_call);
  };
  const double rate = stream(is_write, transfer, [&] {
    const int result = ::fsync(file) | ::close(file);
    file = ::open(path.c_str(), O_RDONLY);
    return result;
  });
  ::close(file);
  return rate;
}

double stream_through_fuse(bool is_write) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "fs::" + scratch.path("lab"), checked, "", "vfs: true, "};
  return stream_through(is_write, scratch.path("lab"));
}

double stream_through_bindfs(bool is_write) {
  const Scratch scratch;
  for (const char* name : {"back", "front"}) std::filesystem::create_directory(scratch.path(name));
  output_of({"bindfs", "--no-allow-other", scratch.path("back"), scratch.path("front")});
  const std::shared_ptr<void> mount{nullptr, [&](void* /*none*/) {
                                      output_of({"fusermount3", "-uz", scratch.path("front")});
                                    }};
  return stream_through(is_write, scratch.path("front"));
}

Row against_driver(const std::string& name, bool is_write, const std::string& disk) {
  return {name + "/driver", "MiB/s", at_least(0.9), [=] {
            return alternate(
                rounds, [&] { return stream_natively(is_write, true, disk); },
                [&] { return stream_natively(is_write, false, disk); });
          }};
}

Row against_bindfs(const std::string& name, bool is_write) {
  return {name + "/bindfs", "MiB/s", at_least(1), [=] {
            return alternate(
                rounds, [&] { return stream_through_fuse(is_write); }, [&] { return stream_through_bindfs(is_write); });
          }};
}

[[maybe_unused]] const std::array streams{against_driver("sequential/write", true, ""),
                                          against_driver("sequential/read", false, ""),
                                          against_driver("sequential/direct_write", true, "direct: true, "),
                                          against_driver("sequential/direct_read", false, "direct: true, "),
                                          against_bindfs("sequential/fuse_write", true),
                                          against_bindfs("sequential/fuse_read", false)};

}  // namespace
}  // namespace weir::bench
