// What one request costs, with no system call around it: spent from a lease, and classified and limited by the modules.
#include <rocksdb/rate_limiter.h>

#include <barrier>
#include <thread>

#include "base/yaml.hpp"
#include "bench/support/process.hpp"
#include "bench/support/row.hpp"
#include "guest/inline/lease.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/mount/mounted_stack.hpp"

namespace weir::bench {
namespace {

constexpr int rounds = 101;
constexpr int batch = 100'000;
/// Small enough that no thread reaches the limit.
constexpr Bytes request_size = 512_B;

enum class Key { job, path };

/// The request matches the last rule.
std::string stack_with(int rule_count, Key key) {
  std::string rules;
  for (int rule = 1000 - rule_count; rule < 1000; ++rule) {
    const std::string number = std::to_string(1000 + rule);
    rules +=
        "{match: {" + (key == Key::job ? "job: job" + number : "path: /data/" + number + "/**") + "}, channel: c},";
  }
  return "{mount: 'fs::/data', modules: [{type: classifier, rules: [" + rules +
         "]}, {type: token_bucket, rate: 8T}, {type: passthrough}]}";
}

struct Mounted {
  explicit Mounted(const std::string& text)
      : stack{
            must(MountedStack::create(scratch.path(), must(plan_stack(must(parse_yaml(text)))), 0, machine_clock()))} {}

  Scratch scratch;
  std::unique_ptr<MountedStack> stack;
};

/// One thread, doing for an open file what the interposer does.
class Client final : public Waiter {
 public:
  explicit Client(const Mounted& mounted) : stack_{mounted.stack->view()} {}

  void request() {
    if (Lease* lease = leases_.spend(route_, request_size.count)) [[likely]] {
      leases_.settle(*lease, route_, Op::read, request_size.count, request_size.count);
    } else {
      InlineTraversal traversal;
      ask_modules(traversal);
      route_ = leases_.renew({&traversal, 1}, *this);
    }
  }

  /// The first request on a file, which no lease covers.
  [[gnu::noinline]] void ask_modules(InlineTraversal& traversal) {
    traversal.bind(stack_, {.size = request_size, .path = "/data/1999/table", .caller = &caller_});
    Charge charge{.total = {request_size, 1}};
    std::ignore = admit({&traversal, 1}, charge, *this);
    finish({&traversal, 1}, charge, request_size.count, *this);
  }

 private:
  Instant now() override { return machine_clock().now(); }
  void sleep(const std::atomic<uint32_t>& /*word*/, uint32_t /*seen*/, Instant /*time*/) override {
    throw std::runtime_error{"the limit was reached"};
  }

  const StackView& stack_;
  Caller caller_{.job = "job1999"};
  LeaseCache leases_;
  RouteKey route_ = route_bit;
};

double time_requests(Client& client, int count = batch) {
  return nanoseconds_each(count, [&] { client.request(); });
}

double time_first_requests(Client& client) {
  InlineTraversal traversal;
  return nanoseconds_each(batch / 10, [&] { client.ask_modules(traversal); });
}

Samples against_rocksdb(const std::function<double(Client&)>& time) {
  const Mounted mounted{stack_with(1, Key::job)};
  Client client{mounted};
  const std::unique_ptr<rocksdb::RateLimiter> limiter{rocksdb::NewGenericRateLimiter(int64_t{1} << 40U)};
  const auto ask_rocksdb = [&] { limiter->Request(request_size.count, rocksdb::Env::IO_HIGH, nullptr); };
  // Its lock is cheaper in a process that has never had a second thread, which no user of RocksDB is.
  std::thread{[] {}}.join();
  return alternate(
      rounds, [&] { return time(client); }, [&] { return nanoseconds_each(batch / 10, ask_rocksdb); });
}

Samples against_one_rule(Key key) {
  const Mounted many{stack_with(1000, key)};
  const Mounted one{stack_with(1, key)};
  Client of_many{many};
  Client of_one{one};
  return alternate(
      rounds, [&] { return time_first_requests(of_many); }, [&] { return time_first_requests(of_one); });
}

double millions_a_second(const Mounted& mounted, int thread_count) {
  constexpr int count = 100 * batch;
  std::barrier start{thread_count};
  std::atomic<double> total = 0;
  std::vector<std::jthread> threads(static_cast<size_t>(thread_count));
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      Client client{mounted};
      start.arrive_and_wait();
      total += 1e3 / time_requests(client, count);
    }};
  }
  threads.clear();
  return total;
}

Samples two_threads() {
  const Mounted mounted{stack_with(1, Key::job)};
  return alternate(
      21, [&] { return millions_a_second(mounted, 2); }, [&] { return millions_a_second(mounted, 1); });
}

double time_usual(Client& client) { return time_requests(client); }

[[maybe_unused]] const std::array rows{
    Row{"spend from a lease / RocksDB's limiter", "ns", at_most(0.25), [] { return against_rocksdb(time_usual); }},
    Row{"classify and limit / RocksDB's limiter", "ns", {}, [] { return against_rocksdb(time_first_requests); }},
    Row{"classify and limit, 1,000 job rules / one", "ns", at_most(1.5), [] { return against_one_rule(Key::job); }},
    Row{"classify and limit, 1,000 path rules / one", "ns", at_most(1.5), [] { return against_one_rule(Key::path); }},
    Row{"spend from leases, two threads on one bucket / one", "M/s", at_least(1.8), two_threads},
};

}  // namespace
}  // namespace weir::bench
