// Queued stacks, through the native API and a daemon, beside their peers.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <boost/interprocess/ipc/message_queue.hpp>
#include <ctime>
#include <list>
#include <optional>
#include <random>
#include <sstream>
#include <thread>
#include <weir/client.hpp>

#include "bench/support/process.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

using client::Queue;
using client::Stack;

constexpr uint64_t block = (4_KiB).count;
constexpr const char* empty_stack = "{type: ram, size: 1MiB}";

/// With one stack, blk::/disk. Its directory is in memory, as a real one's is.
class Daemon {
 public:
  explicit Daemon(const std::string& modules, const Words& options = {}) {
    ::setenv("WEIR_DIR", directory_.c_str(), 1);
    process_.emplace(Words{"sh", "-c", R"(exec "$0" daemon "$@" 2>/dev/null)", weir_program()} + options);
    await_daemon(directory_);
    output_of(
        {weir_program(), "mount", scratch_.write("disk.yaml", "{mount: 'blk::/disk', modules: [" + modules + "]}")});
    stack_.emplace("blk::/disk");
  }
  Daemon(const Daemon&) = delete;
  ~Daemon() {
    process_.reset();
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
  }

  [[nodiscard]] const Stack& stack() const { return *stack_; }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }

 private:
  Scratch scratch_;
  std::string directory_ = "/dev/shm/weir-bench-" + std::to_string(::getpid());
  std::optional<Process> process_;
  std::optional<Stack> stack_;
};

weir_request request_for(const Queue& queue, weir_op op, uint64_t size, uint64_t offset = 0, uint64_t slot = 0) {
  weir_request request{};
  request.op = op;
  request.size = size;
  request.offset = offset;
  request.data = queue.buffer().data() + slot * size;
  request.tag = slot;
  return request;
}

void call(const Queue& queue, const weir_request& request) {
  weir_completion ended{};
  if (queue.submit({&request, 1}) != 1 || queue.reap({&ended, 1}).empty() || uint64_t(ended.result) != request.size) {
    throw std::runtime_error{"a request failed"};
  }
}

/// Keeps `depth` requests in flight until `count` have ended. Returns how many that was a second.
template <class Make>
double pipelined(const Queue& queue, uint32_t depth, uint64_t count, Make make) {
  std::vector<weir_request> batch;
  std::vector<weir_completion> room(std::min(depth, 32U));
  for (uint32_t slot = 0; slot < depth; ++slot) batch.push_back(make(slot));
  return static_cast<double>(count) / seconds_of([&] {
           for (uint64_t sent = 0, ended = 0; ended < count;) {
             sent += queue.submit(batch);
             batch.clear();
             for (const weir_completion& each : queue.reap(room)) {
               if (each.result < 0) throw std::runtime_error{"a request failed"};
               if (sent + batch.size() < count) batch.push_back(make(each.tag));
               ++ended;
             }
           }
         });
}

/// The nanoseconds of one `ask`, which a child process meets with one `answer`.
template <class Ask, class Answer>
double exchange_time(int count, Ask ask, Answer answer) {
  const pid_t child = ::fork();
  if (child == 0) {
    for (int index = 0; index < count + count / 10; ++index) answer();
    ::_exit(0);
  }
  nanoseconds_each(count / 10, ask);
  const double time = nanoseconds_each(count, ask);
  ::waitpid(child, nullptr, 0);
  return time;
}

/// Two processes spin on a cache line each.
double ping_pong_time() {
  struct Lines {
    alignas(128) std::atomic<uint64_t> ping;
    alignas(128) std::atomic<uint64_t> pong;
  };
  auto* lines = static_cast<Lines*>(::mmap(nullptr, block, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  uint64_t number = 0;
  const double time = exchange_time(
      50'000,
      [&] {
        lines->ping.store(++number, std::memory_order_release);
        while (lines->pong.load(std::memory_order_acquire) != number) __builtin_ia32_pause();
      },
      [&] {
        for (++number; lines->ping.load(std::memory_order_acquire) != number;) __builtin_ia32_pause();
        lines->pong.store(number, std::memory_order_release);
      });
  ::munmap(lines, block);
  return time;
}

double socket_time() {
  std::array<int, 2> ends{};
  ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
  std::array<char, 64> message{};
  const auto put = [&](int end) { ::send(end, message.data(), message.size(), 0); };
  const auto get = [&](int end) { ::recv(end, message.data(), message.size(), MSG_WAITALL); };
  const double time = exchange_time(
      3000, [&] { put(ends[0]), get(ends[0]); }, [&] { get(ends[1]), put(ends[1]); });
  for (const int end : ends) ::close(end);
  return time;
}

double message_queue_time() {
  using boost::interprocess::message_queue;
  std::array<char, 64> message{};
  const std::string name = "weir-bench-queue-" + std::to_string(::getpid());
  std::list<message_queue> queues;
  while (queues.size() < 2) {
    queues.emplace_back(boost::interprocess::create_only, name.c_str(), 1, message.size());
    message_queue::remove(name.c_str());
  }
  const auto put = [&](message_queue& queue) { queue.send(message.data(), message.size(), 0); };
  const auto get = [&](message_queue& queue) {
    size_t size = 0;
    unsigned priority = 0;
    queue.receive(message.data(), message.size(), size, priority);
  };
  return exchange_time(
      3000, [&] { put(queues.front()), get(queues.back()); }, [&] { get(queues.front()), put(queues.back()); });
}

Samples round_trips(double (*peer)()) {
  const Daemon daemon{empty_stack};
  const Queue queue{daemon.stack(), 1, 0};
  const auto ask = [&, request = request_for(queue, WEIR_READ, 0)] { call(queue, request); };
  return alternate(
      15, [&] { return nanoseconds_each(5000, ask), nanoseconds_each(50'000, ask); }, peer);
}

const Row round_trip{"round trip / shared-memory ping-pong", "ns", at_most(2),
                     [] { return round_trips(ping_pong_time); }};
const Row socket_trip{"round trip / Unix socket", "ns", {}, [] { return round_trips(socket_time); }};
const Row boost_trip{"round trip / Boost message_queue", "ns", {}, [] { return round_trips(message_queue_time); }};

Samples pipelined_requests() {
  constexpr uint32_t depth = 256;
  const Daemon daemon{empty_stack, {"--workers", "1"}};
  const Queue queue{daemon.stack(), depth, 0};
  const auto make = [&](uint64_t slot) { return request_for(queue, WEIR_READ, 0, 0, slot); };
  return alternate(
      15, [&] { return pipelined(queue, depth, 1'000'000, make) / 1e6; }, [] { return 1e3 / ping_pong_time(); });
}

const Row pipeline{"pipelined requests / ping-pongs", "M/s", at_least(5), pipelined_requests};

/// Written all through, since reading a hole never reaches the device.
std::string written_image(const Scratch& scratch) {
  output_of(
      {"dd", "if=/dev/urandom", "of=" + scratch.path("disk.img"), "bs=1M", "count=256", "conv=fsync", "status=none"});
  return scratch.path("disk.img");
}

double fio_reads(const std::string& image) {
  std::istringstream fields{
      output_of({"fio", "--name=peer", "--filename=" + image, "--ioengine=io_uring", "--direct=1", "--rw=randread",
                 "--bs=4k", "--iodepth=32", "--norandommap", "--time_based", "--runtime=700ms", "--minimal"})};
  constexpr int iops_field = 8;
  std::string field;
  for (int index = 0; index < iops_field; ++index) std::getline(fields, field, ';');
  return std::stod(field) / 1e3;
}

Samples direct_reads() {
  constexpr uint32_t depth = 32;
  const Scratch scratch;
  const std::string image = written_image(scratch);
  const Daemon daemon{"{type: io_uring, direct: true, device: " + image + "}"};
  const Queue queue{daemon.stack(), depth, depth * block};
  std::minstd_rand random;
  const uint64_t blocks = daemon.stack().size() / block;
  const auto make = [&](uint64_t slot) {
    return request_for(queue, WEIR_READ, block, random() % blocks * block, slot);
  };
  return alternate(
      7, [&] { return pipelined(queue, depth, 80'000, make) / 1e3; }, [&] { return fio_reads(image); });
}

/// A client and its worker are two busy threads. Where the host's cores also play the disk, that alone costs.
Samples fio_beside_a_busy_thread() {
  const Scratch scratch;
  const std::string image = written_image(scratch);
  const auto beside = [&] {
    const Process busy{{"sh", "-c", "while :; do :; done"}};
    return fio_reads(image);
  };
  return alternate(7, beside, [&] { return fio_reads(image); });
}

const Row direct{"4 KiB direct reads at depth 32 / fio", "k/s", at_least(0.95), direct_reads};
const Row crowded{"fio beside a busy thread / alone", "k/s", {}, fio_beside_a_busy_thread};

struct Mix {
  std::vector<double> read_microseconds;
  double reads_per_second = 0;
  double written_mib_per_second = 0;
};

/// One reader of 4 KiB, who pauses between reads, beside writers of 16 MiB. The reader's queue is opened first.
Mix run_mix(const Daemon& daemon, int writer_count, double seconds, Duration pause) {
  const Queue reading{daemon.stack(), 1, block};
  std::list<Queue> writing;
  std::list<std::jthread> writers;
  std::atomic<int> warm_writers = 0;
  std::atomic<double> written = 0;
  for (int count = 0; count < writer_count; ++count) {
    writers.emplace_back(
        [&, &queue = writing.emplace_back(daemon.stack(), 1, (16_MiB).count)](const std::stop_token& stop) {
          const auto write = [&] { call(queue, request_for(queue, WEIR_WRITE, (16_MiB).count, (16_MiB).count)); };
          for (double warming = 0; warming < 0.2;) warming += seconds_of(write);
          ++warm_writers;
          int writes = 0;
          const double time = seconds_of([&] {
            for (; !stop.stop_requested(); ++writes) write();
          });
          written += writes * 16.0 / time;
        });
  }
  while (warm_writers < writer_count) std::this_thread::sleep_for(1ms);

  Mix mix;
  client::set_context("reader");
  double elapsed = 0;
  for (std::minstd_rand random; elapsed < seconds;) {
    elapsed += seconds_of([&] {
      std::this_thread::sleep_for(pause);
      const weir_request request = request_for(reading, WEIR_READ, block, random() % 4096 * block);
      mix.read_microseconds.push_back(seconds_of([&] { call(reading, request); }) * 1e6);
    });
  }
  writers.clear();
  mix.reads_per_second = static_cast<double>(mix.read_microseconds.size()) / elapsed;
  mix.written_mib_per_second = written;
  return mix;
}

double latency_of(const std::string& modules, double fraction, int writers = 1, const Words& options = {}) {
  return quantile(run_mix(Daemon{modules, options}, writers, 1.5, 1ms).read_microseconds, fraction);
}

const std::string reader_first =
    "{type: classifier, rules: [{match: {context: reader}, channel: urgent}]}, {type: split, size: 256KiB}, "
    "{type: priority, depth: 2, channels: {urgent: {priority: high}}}, ";
const std::string simulated_disk = "{type: sim_disk, size: 64MiB, bandwidth: 200MiB/s, latency: 100us}";

Samples read_tails(const std::string& driver) {
  return alternate(
      3, [&] { return latency_of(reader_first + driver, 0.99); }, [&] { return latency_of(driver, 0.99); });
}

/// What is left is the disk's time that the reads do not take, for writes that are not split.
Samples writers_share() {
  const auto seconds_for = [](Bytes size) {
    return 100e-6 + static_cast<double>(size.count) / static_cast<double>((200_MiB).count);
  };
  Samples samples;
  while (samples.size() < 3) {
    const Mix mix = run_mix(Daemon{reader_first + simulated_disk}, 1, 1.5, 1ms);
    samples.push_back(
        {mix.written_mib_per_second, (1 - mix.reads_per_second * seconds_for(4_KiB)) * 16 / seconds_for(16_MiB)});
  }
  return samples;
}

Samples read_tails_on_a_file() {
  const Scratch scratch;
  return read_tails("{type: disk, direct: true, device: " + written_image(scratch) + "}");
}

const Row tail{"p99 read, split and priority / in order", "us", at_most(1.0 / 20),
               [] { return read_tails(simulated_disk); }};
const Row share{"the writer beside it / what is left", "MiB/s", at_least(0.9), writers_share};
const Row file_tail{"p99 read on a real file, likewise", "us", {}, read_tails_on_a_file};

Samples steered_reads() {
  const std::string disk = ", {type: sim_disk, size: 64MiB, queues: 4, bandwidth: 2GiB/s, latency: 80us}";
  return alternate(
      3, [&] { return latency_of("{type: blk_switch}" + disk, 0.5); },
      [&] { return latency_of("{type: noop}" + disk, 0.5); });
}

const Row steering{"median read, blk_switch / noop", "us", at_most(1.0 / 9), steered_reads};

Samples light_tails() {
  const auto under = [](const char* policy) {
    return latency_of("{type: ram, size: 64MiB}", 0.99, 2, {"--workers", "2", "--policy", policy});
  };
  return alternate(
      3, [&] { return under("dynamic"); }, [&] { return under("round_robin"); });
}

const Row policies{"p99 of a light queue, dynamic / round_robin", "us", at_most(1), light_tails};

/// Makes one request, and then does nothing for longer than the measurement takes.
const Subject idler{"idle", [](const Words& /*arguments*/) {
                      const Stack stack{"blk::/disk"};
                      const Queue queue{stack, 32, 32 * block};
                      call(queue, request_for(queue, WEIR_READ, block));
                      std::this_thread::sleep_for(1min);
                      return 0;
                    }};

Samples with_idle_clients(const std::function<double(pid_t)>& measure, size_t count = 100) {
  const Daemon daemon{empty_stack};
  std::list<Process> clients;
  while (clients.size() < count) clients.emplace_back(Words{own_program(), "idle"});
  const auto has_served_all = [count] {
    const std::string statistics = output_of({weir_program(), "stats", "--json"});
    return statistics.find("\"read_ops\": " + std::to_string(count)) != std::string::npos;
  };
  for (int attempt = 0; !has_served_all(); ++attempt) {
    if (attempt == 200) throw std::runtime_error{"the clients did not connect"};
    std::this_thread::sleep_for(100ms);
  }
  std::this_thread::sleep_for(500ms);
  return {{measure(daemon.pid())}, {measure(daemon.pid())}, {measure(daemon.pid())}};
}

double percent_of_a_core(pid_t process) {
  const double before = cpu_seconds(process);
  const double seconds = seconds_of([] { std::this_thread::sleep_for(1s); });
  return (cpu_seconds(process) - before) / seconds * 100;
}

double resident_mib(pid_t process) { return status_field(std::to_string(process), "VmRSS") / 1024; }

const Row idle_time{"idle daemon, 100 clients: of a core", "%", at_most(0.5),
                    [] { return with_idle_clients(percent_of_a_core); }};
const Row idle_memory{"idle daemon, 100 clients: resident", "MiB", at_most(64),
                      [] { return with_idle_clients(resident_mib); }};

const Tenfold idle_clients{"a second with 100 idle clients", 100,
                           [](size_t count) {
                             Usage usage;
                             const auto measure = [&](pid_t daemon) {
                               usage.mebibytes = resident_mib(daemon);
                               return usage.seconds += percent_of_a_core(daemon) / 100;
                             };
                             const size_t looks = with_idle_clients(measure, count).size();
                             return Usage{usage.seconds / static_cast<double>(looks), usage.mebibytes};
                           },
                           1};

const Tenfold many_requests{"a million pipelined requests", 1'000'000, [](size_t count) {
                              const Daemon daemon{empty_stack};
                              const Queue queue{daemon.stack(), 256, 0};
                              const auto make = [&](uint64_t slot) {
                                return request_for(queue, WEIR_READ, 0, 0, slot);
                              };
                              const double seconds = static_cast<double>(count) / pipelined(queue, 256, count, make);
                              return Usage{seconds, peak_mebibytes(daemon.pid())};
                            }};

}  // namespace
}  // namespace weir::bench
