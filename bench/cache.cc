// The local cache in front of a slow share, beside a local disk, no cache, and rclone's. Every time is that of a whole
// command, with the start of `weir run` in it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "bench/support/cluster.hpp"
#include "bench/support/share.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

namespace fs = std::filesystem;

constexpr int epoch_files = 20'000;
constexpr int pass_files = 2'000;
constexpr int files_in_a_folder = 200;
constexpr size_t file_size = (16_KiB).count;
constexpr const char* python = "/usr/bin/python3";

std::string name_of(int file) { return std::to_string(file / files_in_a_folder) + '/' + std::to_string(file); }

/// A file that has just changed is not copied.
void backdate(const std::string& path) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours{24});
}

void make_files(const Scratch& scratch, const std::string& folder, int count, size_t size = file_size) {
  const std::string text(size, 'x');
  for (int file = 0; file < count; ++file) backdate(scratch.write(folder + '/' + name_of(file), text));
  for (int each = 0; each < count; each += files_in_a_folder)
    backdate(fs::path{scratch.path(folder + '/' + name_of(each))}.parent_path());
  backdate(scratch.path(folder));
  ::sync();
}

std::vector<int> shuffled(size_t count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937{1});  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  return order;
}

bool read_whole(const std::string& path) {
  static std::array<char, 2 * file_size> buffer;
  const int file = ::open(path.c_str(), O_RDONLY);
  struct stat status {};
  const bool is_whole = ::fstat(file, &status) == 0 && ::read(file, buffer.data(), buffer.size()) == status.st_size &&
                        ::read(file, buffer.data(), buffer.size()) == 0;
  return ::close(file) == 0 && is_whole;
}

/// epoch FOLDER FILES WORKERS
int read_epoch(const Words& arguments) {
  const std::vector<int> order = shuffled(std::stoul(arguments.at(1)));
  const size_t workers = std::stoul(arguments.at(2));
  for (size_t worker = 0; worker < workers; ++worker) {
    if (::fork() != 0) continue;
    for (size_t next = worker; next < order.size(); next += workers) {
      if (!read_whole(arguments.at(0) + '/' + name_of(order[next]))) ::_exit(1);
    }
    ::_exit(0);
  }
  int failures = 0;
  for (int status = 0; ::wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  return failures;
}
const Subject epoch_subject{"epoch", read_epoch};

/// The same, as a data loader's workers do it.
constexpr const char* python_epoch = R"(
import multiprocessing, random, sys
def size_of(file):
    with open(f"{sys.argv[1]}/{file // 200}/{file}", "rb") as sample:
        return len(sample.read())
order = random.Random(1).sample(range(20000), 20000)
with multiprocessing.Pool(4) as pool:
    assert sum(pool.imap_unordered(size_of, order, 250)) == 20000 * 16384
)";

const Subject touch_subject{"touch", [](const Words& arguments) {
                              constexpr size_t page = 4096;
                              const size_t size = fs::file_size(arguments.at(0));
                              const auto* bytes = static_cast<const char*>(::mmap(
                                  nullptr, size, PROT_READ, MAP_PRIVATE, ::open(arguments[0].c_str(), O_RDONLY), 0));
                              const auto is_right = [&](size_t each) { return bytes[each * page] == 'x'; };
                              return std::ranges::all_of(shuffled(size / page), is_right) ? 0 : 1;
                            }};

double seconds_to_run(const Words& command) {
  return seconds_of([&] { output_of(command); });
}

Words cached(const Scratch& scratch, const Words& options = {}, const std::string& source = "share") {
  return Words{weir_program(), "run", "--cache", scratch.path("cache"), "--path", scratch.path(source)} + options +
         Words{"--"};
}

Words fill(const Scratch& scratch, const std::string& source) {
  return quietly({weir_program(), "cache", "fill", "--cache", scratch.path("cache"), scratch.path(source)});
}

/// Takes the directory that stands for the share.
using Work = Words (*)(const std::string& root);

Words epoch_in_c(const std::string& root) {
  return {own_program(), "epoch", root + "/train", std::to_string(epoch_files), "4"};
}
Words epoch_in_python(const std::string& root) { return {python, "-I", "-c", python_epoch, root + "/train"}; }
Words import_scipy(const std::string& root) {
  return {python, "-IBSc", "import sys; sys.path.append(sys.argv[1]); import scipy.stats", root + "/packages"};
}

/// One share for all the rows about warm caches, since warming them takes minutes.
class WarmShare {
 public:
  static WarmShare& get() {
    static WarmShare share;
    return share;
  }

  Samples against_local_disk(Work work) { return against(work, "served", 31); }

  Samples against_rclone(Work work) {
    if (!rclone_) {
      rclone_.emplace(scratch_.path("rclone"),
                      quietly({"rclone", "mount", "--vfs-cache-mode", "full", "--cache-dir",
                               scratch_.path("rclone-cache"), share_.path(), scratch_.path("rclone")}));
    }
    Samples samples = against(work, "rclone", 3);
    for (Sample& sample : samples) std::swap(sample.ours, sample.peer);
    return samples;
  }

  /// After `pause`, sshfs too may have forgotten the attributes, which it keeps for 20 s.
  Samples requests(Work work, const std::string& ttl = "60s", Duration pause = 0s) {
    const auto count = [&](const Words& command) {
      const double before = share_.requests();
      output_of(command);
      // A file's release is sent after its close has returned.
      std::this_thread::sleep_for(100ms);
      return share_.requests() - before;
    };
    const double bare = count(work(share_.path()));
    const Words command = cached(scratch_, {"--cache-ttl", ttl}) + work(share_.path());
    // The first fills the cache, and the second leaves all its entries new.
    for (int run = 0; run < 2; ++run) output_of(command);
    std::this_thread::sleep_for(pause);
    return {{count(command), bare}};
  }

 private:
  WarmShare() : share_{with_files(scratch_)} {}

  static const Scratch& with_files(const Scratch& scratch) {
    make_files(scratch, "served/train", epoch_files);
    const std::string packages = scratch.path("served/packages");
    fs::create_directories(packages);
    output_of({"cp", "-rLp", "/usr/lib/python3/dist-packages/numpy", "/usr/lib/python3/dist-packages/scipy", packages});
    output_of({"find", packages, "(", "-type", "d", "-o", "-name", "*.pyc", ")", "-exec", "touch", "-d", "yesterday",
               "{}", "+"});
    ::sync();
    return scratch;
  }

  Samples against(Work work, const std::string& peer_root, int rounds) {
    const Words ours = cached(scratch_, {"--cache-ttl", "1h"}) + work(share_.path());
    const Words peer = work(scratch_.path(peer_root));
    output_of(peer);
    output_of(ours);
    ::sync();
    return alternate(
        rounds, [&] { return seconds_to_run(ours); }, [&] { return seconds_to_run(peer); });
  }

  Scratch scratch_;
  Share share_;
  std::optional<FuseMount> rclone_;
};

/// Each command meets a new mount and an empty cache.
Samples when_cold(const Scratch& scratch, int rounds, const Words& ours, const Words& peer) {
  const auto time = [&](const Words& command) {
    for (const char* name : {"cache", "copy"}) fs::remove_all(scratch.path(name));
    ::sync();
    const Share share{scratch};
    warm_free_memory(3_GiB);
    return seconds_to_run(command);
  };
  return alternate(
      rounds, [&] { return time(ours); }, [&] { return time(peer); });
}

Samples first_pass(int workers) {
  const Scratch scratch;
  make_files(scratch, "served/train", pass_files);
  const Words pass{own_program(), "epoch", scratch.path("share/train"), std::to_string(pass_files),
                   std::to_string(workers)};
  return when_cold(scratch, 3, cached(scratch) + pass, pass);
}

Samples filling() {
  const Scratch scratch;
  make_files(scratch, "served/train", pass_files);
  return when_cold(scratch, 3, {"cp", "-r", scratch.path("share/train"), scratch.path("copy")},
                   fill(scratch, "share/train"));
}

Samples touching_pages() {
  const Scratch scratch;
  const std::string piece((1_MiB).count, 'x');
  const std::string served = scratch.write("served/model", "");
  for (std::ofstream file{served}; file.tellp() < static_cast<std::streamoff>((1_GiB).count);) file << piece;
  backdate(served);
  const std::string model = scratch.path("share/model");
  return when_cold(scratch, 7, cached(scratch) + Words{own_program(), "touch", model},
                   {"sh", "-c", R"(exec cat "$0" > /dev/null)", model});
}

/// Of empty files on the local disk, since only their number matters.
struct FilledCache {
  explicit FilledCache(int count) {
    make_files(scratch, "source", count, 0);
    Process filler{fill(scratch, "source")};
    filler.finish();
    rusage usage{};
    ::getrusage(RUSAGE_CHILDREN, &usage);
    peak_mebibytes = static_cast<double>(usage.ru_maxrss) / 1024;
    output_of({"sh", "-c", R"("$0" cache usage --json --cache "$1" | grep -Eq "\"files\": ?$2\b")", weir_program(),
               scratch.path("cache"), std::to_string(count)});
    ::sync();
  }

  static const FilledCache& of_a_million() {
    static const FilledCache cache{1'000'000};
    return cache;
  }

  [[nodiscard]] double milliseconds_to_start() const {
    return 1000 * seconds_to_run(cached(scratch, {}, "source") + Words{"cat", scratch.path("source/" + name_of(0))});
  }

  Scratch scratch;
  /// Of the largest process so far, the mapped index included.
  double peak_mebibytes = 0;
};

Samples starting_with_a_million() {
  const FilledCache& large = FilledCache::of_a_million();
  const FilledCache small{10};
  return alternate(
      101, [&] { return large.milliseconds_to_start(); }, [&] { return small.milliseconds_to_start(); });
}

const std::array rows{
    Row{"million: peak memory of the fill", "MiB", at_most(256),
        [] { return Samples{{FilledCache::of_a_million().peak_mebibytes}}; }},
    Row{"million: a run of cat; with ten files", "ms", at_most(1.05), starting_with_a_million},
    Row{"cold: first pass, one worker; no cache", "s", at_most(1.15), [] { return first_pass(1); }},
    Row{"cold: first pass, four workers; no cache", "s", at_most(1.15), [] { return first_pass(4); }},
    Row{"cold: cp -r; weir cache fill", "s", at_least(4), filling},
    Row{"cold: every page of 1 GiB at random; cat", "s", at_most(1.3), touching_pages},
    Row{"warm: epoch in Python; local disk", "s", at_most(1.25),
        [] { return WarmShare::get().against_local_disk(epoch_in_python); }},
    Row{"warm: epoch in C; local disk", "s", at_most(1.25),
        [] { return WarmShare::get().against_local_disk(epoch_in_c); }},
    Row{"warm: import; local disk", "s", at_most(1.25),
        [] { return WarmShare::get().against_local_disk(import_scipy); }},
    Row{"warm: rclone's epoch in Python; Weir's", "s", at_least(10),
        [] { return WarmShare::get().against_rclone(epoch_in_python); }},
    Row{"warm: rclone's import; Weir's", "s", at_least(1.3),
        [] { return WarmShare::get().against_rclone(import_scipy); }},
    Row{"warm: requests of an epoch; no cache", "", at_most(0.05),
        [] { return WarmShare::get().requests(epoch_in_python); }},
    Row{"warm: requests of an import; no cache", "", at_most(0.05),
        [] { return WarmShare::get().requests(import_scipy); }},
    Row{"expired: requests of an epoch; no cache",
        "",
        {},
        [] { return WarmShare::get().requests(epoch_in_python, "20s", 22s); }},
};

}  // namespace
}  // namespace weir::bench
