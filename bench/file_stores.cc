// labfs through its doors, beside the kernel's file system that holds its image, gocryptfs, the bare driver and bindfs.
// A row's name begins with its group, so BENCHMARK_FILTER=^threads runs one group. bench/support/file_work.hpp says
// what each row times.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <weir/store.h>

#include <iterator>
#include <map>
#include <sstream>
#include <weir/client.hpp>

#include "bench/support/file_work.hpp"
#include "bench/support/row.hpp"
#include "bench/support/share.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

constexpr int rounds = 3;
constexpr size_t large_call = (1_MiB).count;
constexpr size_t large_file = (256_MiB).count;

const std::string bare = "{type: labfs}, {type: labkvs}, ";
const std::string checked = "{type: permissions}, " + bare;

/// The file system of the temporary directory, which holds the images and the peers' files.
const std::string kernel = [] {
  struct statfs space {};
  std::error_code unknown;
  ::statfs(std::filesystem::temp_directory_path(unknown).c_str(), &space);
  return space.f_type == EXT4_SUPER_MAGIC ? "ext4" : "kernel";
}();

/// `work DIRECTORY NAME ARGUMENTS...` prints the figures of that work.
const Subject work{
    "work", [](const Words& words) {
      const std::string& directory = words.at(0);
      const std::map<std::string, std::function<Figures()>> works{
          {"preads", [&] { return cached_preads(directory); }},
          {"small_reads", [&] { return small_file_reads(directory); }},
          {"creations", [&] { return small_file_creations(directory); }},
          {"mix", [&] { return mix(directory, words.at(2), words.size() > 3 ? std::stoi(words[3]) : 1); }},
          {"threads", [&] { return thread_scaling(directory, words.at(2) == "write"); }},
          {"open_files", [&] { return opens_among_open_files(directory); }},
          {"cold_files", [&] { return write_cold_files(directory); }},
          {"beside_cold", [&] { return cached_reads_beside_cold_read(directory); }},
          {"cold_stats", [&] { return cold_stats(directory); }},
          {"programs", [&] { return real_programs(directory, words.at(2)); }}};
      for (const double figure : works.at(words.at(1))()) std::printf("%f\n", figure);
      return 0;
    }};

Figures figures_of(const Words& launcher, const std::string& directory, const Words& wanted) {
  std::istringstream lines{output_of(launcher + Words{own_program(), "work", directory} + wanted)};
  return {std::istream_iterator<double>{lines}, {}};
}

// The places in which work is done. Each starts empty, and no process is pinned to a core.

/// Under `weir run --stack`. `modules` come before the disk.
Figures in_store_of(const Scratch& scratch, const std::string& modules, const Words& wanted) {
  const std::string stack =
      scratch.write("store.yaml", "{mount: 'fs::" + scratch.path("lab") + "', modules: [" + modules +
                                      "{type: disk, size: 4GiB, device: " + scratch.path("store.img") + "}]}");
  return figures_of({weir_program(), "run", "--stack", stack, "--"}, scratch.path("lab"), wanted);
}

Figures in_store(const Words& wanted) { return in_store_of(Scratch{}, checked, wanted); }
Figures in_unchecked_store(const Words& wanted) { return in_store_of(Scratch{}, bare, wanted); }
Figures in_kernel(const Words& wanted) { return figures_of({}, Scratch{}.path(), wanted); }

std::string key_file_in(const Scratch& scratch) {
  std::string file = scratch.write("key", std::string(32, 'k'));
  std::filesystem::permissions(file, std::filesystem::perms::owner_read);
  return file;
}

Figures in_encrypted_store(const Words& wanted) {
  const Scratch scratch;
  const std::string transforms = "{type: compress}, {type: encrypt, key_file: " + key_file_in(scratch) + "}, ";
  return in_store_of(scratch, "{type: permissions}, {type: labfs}, " + transforms + "{type: labkvs}, ", wanted);
}

Figures in_gocryptfs(const Words& wanted) {
  const Scratch scratch;
  const Words gocryptfs{"gocryptfs", "-q", "-nosyslog", "-passfile", key_file_in(scratch)};
  std::filesystem::create_directory(scratch.path("cipher"));
  output_of(gocryptfs + Words{"-init", "-scryptn", "10", scratch.path("cipher")});
  const FuseMount plain{scratch.path("plain"), gocryptfs + Words{"-fg", scratch.path("cipher"), scratch.path("plain")}};
  return figures_of({}, plain.path(), wanted);
}

/// In a store that has just been mounted, and whose device takes 20 ms for each read.
Figures in_slow_store(const Words& wanted) {
  const Scratch scratch;
  in_store_of(scratch, checked, {"cold_files"});
  return in_store_of(scratch, checked + "{type: fault, op: [read], delay: 20ms}, ", wanted);
}

using Place = Figures (*)(const Words& wanted);

/// Rows that report different figures of the same work share its rounds.
const Figures& round_of(Place place, const Words& wanted, int round) {
  static std::map<Place, std::map<Words, std::vector<Figures>>> done;
  std::vector<Figures>& known = done[place][wanted];
  while (std::ssize(known) <= round) known.push_back(place(wanted));
  return known[static_cast<size_t>(round)];
}

/// Sets one figure of the work in one place against the same figure in another.
Samples between(Place ours, Place peer, const Words& wanted, size_t figure = 0, int count = rounds) {
  const auto next_in = [&](Place place) {
    return [&, place, round = 0]() mutable { return round_of(place, wanted, round++).at(figure); };
  };
  return alternate(count, next_in(ours), next_in(peer));
}

/// Sets two figures of the same work against each other.
Samples within(Place place, const Words& wanted, size_t figure, size_t base) {
  Samples samples;
  for (int round = 0; round < rounds; ++round) {
    const Figures& figures = round_of(place, wanted, round);
    samples.push_back({figures.at(figure), figures.at(base)});
  }
  return samples;
}

Row against_kernel(const std::string& name, const std::string& unit, double target, const Words& wanted) {
  return {name + "; " + kernel, unit, at_least(target), [=] { return between(in_store, in_kernel, wanted); }};
}

[[maybe_unused]] const std::array calls{
    against_kernel("calls: cached random 4 KiB pread", "call/s", 2, {"preads"}),
    against_kernel("calls: open, read, close, cached 16 KiB", "file/s", 1.6, {"small_reads"}),
    against_kernel("calls: create, write 16 KiB, close, no sync", "file/s", 1.6, {"creations"}),
    against_kernel("calls: create, write, stat, unlink, no sync", "loop/s", 2, {"mix", "cycle"})};

const Row unchecked{"calls: the same without permissions; with", "loop/s", {}, [] {
                      return between(in_unchecked_store, in_store, {"mix", "cycle"});
                    }};

[[maybe_unused]] const std::array mixes{
    against_kernel("mixes: web server, no sync", "loop/s", 1.6, {"mix", "web"}),
    against_kernel("mixes: mail server, two fsyncs a loop", "loop/s", 1.6, {"mix", "mail"}),
    against_kernel("mixes: file server, no sync", "loop/s", 1.6, {"mix", "file_server"})};

const std::string& packed_headers() {
  static const Scratch scratch;
  static const std::string directory = (pack_headers(scratch.path()), scratch.path());
  return directory;
}

/// The figures are seconds, so a lower ratio is better.
std::vector<Row> program_rows(const std::string& group, Place ours, const std::string& peer_name, Place peer,
                              double target, int count) {
  std::vector<Row> rows;
  for (const char* program : {"tar x, no sync", "grep -r, warm", "git status, warm"}) {
    rows.emplace_back(fmt::format("{}: {}; {}", group, program, peer_name), "s", at_most(target),
                      [=, figure = rows.size()] {
                        return between(ours, peer, {"programs", packed_headers()}, figure, count);
                      });
  }
  return rows;
}

const std::vector<Row> programs = program_rows("programs", in_store, kernel, in_kernel, 1, rounds);
const std::vector<Row> encrypted = program_rows("encrypted", in_encrypted_store, "gocryptfs", in_gocryptfs, 0.5, 1);

/// The store's row has the target. The kernel's shows what this machine allows.
std::array<Row, 2> scaling(const std::string& name, const std::string& unit, Target target, const Words& wanted,
                           size_t figure, size_t base) {
  return {Row{name, unit, target, [=] { return within(in_store, wanted, figure, base); }},
          Row{name + ", in " + kernel, unit, {}, [=] { return within(in_kernel, wanted, figure, base); }}};
}

[[maybe_unused]] const std::array scalings{
    scaling("threads: cached 4 KiB pread, 2; 1", "call/s", at_least(1.8), {"threads", "read"}, 1, 0),
    scaling("threads: cached 4 KiB pread, 16; 2", "call/s", at_least(1), {"threads", "read"}, 2, 1),
    scaling("threads: 4 KiB pwrite, no sync, 2; 1", "call/s", at_least(1.4), {"threads", "write"}, 1, 0),
    scaling("threads: 4 KiB pwrite, no sync, 16; 2", "call/s", at_least(1), {"threads", "write"}, 2, 1),
    scaling("open files: open, close among 16000; 1000", "us", at_most(1.5), {"open_files"}, 1, 0)};

// A read that waits for the other takes as long as the other, and stats that do not overlap take eight times one.
const Row beside_cold{"slow device: worst cached pread; cold one beside it", "ms", at_most(0.1),
                      [] { return within(in_slow_store, {"beside_cold"}, 0, 1); }};
const Row overlapping{"slow device: 8 cold stats in 8 threads; 1", "ms", at_most(1.5),
                      [] { return within(in_slow_store, {"cold_stats"}, 0, 1); }};

const Tenfold many_files{
    "the web server, files and loops", 1,
    [](size_t scale) {
      const Scratch scratch;
      const StoreDaemon daemon{scratch, "fs::" + scratch.path("lab"), checked, "", "vfs: true, "};
      const double rate =
          figures_of({weir_program(), "run", "--"}, scratch.path("lab"), {"mix", "web", std::to_string(scale)}).at(0);
      const auto loops = static_cast<double>(loops_of_mix("web") * scale);
      return Usage{loops / rate, peak_mebibytes(daemon.pid())};
    },
    1};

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
