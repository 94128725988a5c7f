// What static programs and asynchronous I/O pay for running under Weir while they are below their limit.
#include <dlfcn.h>
#include <fcntl.h>
#include <libaio.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <future>
#include <iostream>
#include <sstream>
#include <thread>

#include "bench/support/process.hpp"
#include "bench/support/row.hpp"
#include "guest/arch/system_call.hpp"

namespace weir::bench {
namespace {

constexpr int rounds = 21;

Words governed(const char* way = "auto") { return {weir_program(), "run", "--limit", "1T", "--intercept", way, "--"}; }

/// Microseconds for each call of a copy, by the program's own clock.
class StaticCopy {
 public:
  explicit StaticCopy(Bytes size = 256_MiB) { scratch_.write("from", std::string(size.count, 'x')); }

  [[nodiscard]] double under(const Words& wrapper) const {
    const std::string program = std::filesystem::path{own_program()}.replace_filename("static_copy");
    return std::stod(output_of(wrapper + Words{program, scratch_.path("from"), scratch_.path("to")}));
  }

 private:
  Scratch scratch_;
};

Samples static_copies() {
  const StaticCopy copy;
  return alternate(
      rounds, [&] { return copy.under(governed()); }, [&] { return copy.under({}); });
}

/// By the time for each call, which the program prints.
Samples tenfold_static_copies() {
  const StaticCopy large{1280_MiB};
  const StaticCopy usual{128_MiB};
  return alternate(
      5, [&] { return 10 * large.under(governed()); }, [&] { return usual.under(governed()); });
}

/// The least that any supervisor can cost: this one lets each read and write go on, and looks at nothing.
int hand_over(const Words& command) {
  std::array<sock_filter, 5> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 1, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  std::promise<int> listener;
  std::thread{[descriptor = listener.get_future()]() mutable {
    constexpr unsigned long set_flags = _IOW(SECCOMP_IOC_MAGIC, 4, uint64_t);
    constexpr uint64_t wake_synchronously = 1;
    const int calls = descriptor.get();
    ::ioctl(calls, set_flags, wake_synchronously);
    for (seccomp_notif call{};; call = {}) {
      if (::ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
      seccomp_notif_resp answer{call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ::ioctl(calls, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
  }}.detach();
  const sock_fprog program{filter.size(), filter.data()};
  ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  const long calls = system_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
  if (calls < 0) return 1;
  listener.set_value(static_cast<int>(calls));
  std::cout << output_of(command);
  return 0;
}

const Subject empty_supervisor{"hand-over", hand_over};

Samples static_copies_handed_over() {
  const StaticCopy copy;
  return alternate(
      rounds,
      [&] {
        return copy.under({own_program(), "hand-over"});
      },
      [&] { return copy.under({}); });
}

Samples added_to_a_call() {
  const StaticCopy copy;
  const Words strace{"strace", "-f", "--seccomp-bpf", "-e", "trace=read,write", "-o", "/dev/null"};
  Samples samples(rounds);
  for (Sample& sample : samples) {
    const double bare = copy.under({});
    sample = {copy.under(strace) - bare, copy.under(governed()) - bare};
  }
  return samples;
}

Samples dynamic_copies() {
  const Scratch scratch;
  const Words copy{"dd", "if=" + scratch.sparse("from", 1_GiB), "of=/dev/null", "bs=4K", "status=none"};
  const auto under = [&](const char* way) { return 1e3 * seconds_of([&] { output_of(governed(way) + copy); }); };
  return alternate(
      rounds, [&] { return under("auto"); }, [&] { return under("preload"); });
}

Samples static_starts() {
  const Scratch scratch;
  const Words copy{std::filesystem::path{own_program()}.replace_filename("static_copy"), "/dev/null", "/dev/null"};
  const auto under = [&](const char* way) {
    return 1e3 * seconds_of([&] {
             output_of(Words{weir_program(), "run", "--limit", "1T", "--exempt", way, "--"} + copy);
           });
  };
  return alternate(
      101, [&] { return under("another"); }, [&] { return under("static_copy"); });
}

/// Thousands of 4 KiB random reads a second.
Samples fio_reads(const std::string& engine, bool is_direct) {
  constexpr int iops_field = 7;
  const Scratch scratch;
  const Words job{"fio",
                  "--name=job",
                  "--filename=" + scratch.write("file", std::string((32_MiB).count, 'x')),
                  "--ioengine=" + engine,
                  is_direct ? "--direct=1" : "--direct=0",
                  "--invalidate=0",
                  "--rw=randread",
                  "--iodepth=16",
                  "--time_based",
                  "--runtime=300ms",
                  "--minimal"};
  const auto under = [&](const Words& wrapper) {
    std::istringstream fields{output_of(wrapper + job)};
    std::string field;
    for (int index = 0; index <= iops_field; ++index) std::getline(fields, field, ';');
    return std::stod(field) / 1e3;
  };
  return alternate(
      rounds, [&] { return under(governed()); }, [&] { return under({}); });
}

constexpr unsigned depth = 16;
constexpr Bytes file_size = 32_MiB;
alignas(4096) std::array<std::array<char, 4096>, depth> buffers;

long next_offset() {
  static uint64_t page = 0;
  return static_cast<long>((page += 2731) * 4096 % file_size.count);
}

/// Prints the thousands of reads a second that `batch` makes with each function, in turns within one process.
template <class Submit, class Batch>
int compare(Submit* ours, Submit* bare, Batch batch) {
  const auto rate = [&](Submit* submit) { return 1e6 * depth / nanoseconds_each(100, [&] { batch(submit); }); };
  for (const Sample& sample : alternate(
           601, [&] { return rate(ours); }, [&] { return rate(bare); })) {
    std::cout << sample.ours << ' ' << sample.peer << '\n';
  }
  return 0;
}

int read_by_liburing(const Words& arguments) {
  const int file = ::open(arguments.at(0).c_str(), O_RDONLY);
  io_uring ring{};
  if (io_uring_queue_init(depth, &ring, 0) != 0) return 1;
  auto* const bare = reinterpret_cast<decltype(io_uring_submit_and_wait)*>(
      ::dlsym(::dlopen("liburing.so.2", RTLD_NOW | RTLD_NOLOAD), "io_uring_submit_and_wait"));
  return compare(io_uring_submit_and_wait, bare, [&](auto* submit) {
    for (auto& buffer : buffers)
      io_uring_prep_read(io_uring_get_sqe(&ring), file, buffer.data(), buffer.size(), next_offset());
    if (submit(&ring, depth) != depth) std::abort();
    io_uring_cq_advance(&ring, depth);
  });
}

int submit_bare(io_context_t context, long count, iocb** list) {
  return static_cast<int>(system_call(SYS_io_submit, context, count, list));
}

/// One request a call, as fio submits them.
int read_by_libaio(const Words& arguments) {
  const int file = ::open(arguments.at(0).c_str(), O_RDONLY);
  io_context_t context = nullptr;
  if (io_setup(depth, &context) != 0) return 1;
  return compare(io_submit, submit_bare, [&](auto* submit) {
    for (auto& buffer : buffers) {
      iocb request{};
      iocb* list = &request;
      io_prep_pread(&request, file, buffer.data(), buffer.size(), next_offset());
      if (submit(context, 1, &list) != 1) std::abort();
    }
    std::array<io_event, depth> events{};
    if (io_getevents(context, depth, depth, events.data(), nullptr) != depth) std::abort();
  });
}

const Subject ring_reader{"liburing", read_by_liburing};
const Subject aio_reader{"libaio", read_by_libaio};

Samples reads_by(const char* library) {
  const Scratch scratch;
  const std::string file = scratch.write("file", std::string(file_size.count, 'x'));
  std::istringstream lines{output_of(governed() + Words{own_program(), library, file})};
  Samples samples;
  for (Sample sample; lines >> sample.ours >> sample.peer;) samples.push_back(sample);
  return samples;
}

[[maybe_unused]] const std::array rows{
    Row{"static copy, a 128 KiB call / bare", "us", at_most(1.5), static_copies},
    Row{"static copy, a supervisor that does nothing / bare", "us", {}, static_copies_handed_over},
    Row{"tenfold: a static copy of 128 MiB: time", "", Tenfold::target, tenfold_static_copies},
    Row{"static copy, added to a call by strace / by Weir", "us", at_least(3), added_to_a_call},
    Row{"static start, filtered / exempt", "ms", {}, static_starts},
    Row{"dynamic dd, auto / preload", "ms", at_most(1.03), dynamic_copies},
    Row{"fio libaio, cached / bare", "k/s", at_least(0.97), [] { return fio_reads("libaio", false); }},
    Row{"fio libaio, direct / bare", "k/s", at_least(0.97), [] { return fio_reads("libaio", true); }},
    Row{"liburing, cached / bare", "k/s", at_least(0.97), [] { return reads_by("liburing"); }},
    Row{"libaio in one process, cached / bare", "k/s", at_least(0.97), [] { return reads_by("libaio"); }},
    Row{"fio io_uring by the filter, direct / bare", "k/s", {}, [] { return fio_reads("io_uring", true); }},
};

}  // namespace
}  // namespace weir::bench
