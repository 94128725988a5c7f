#include "bench/support/share.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {

struct Share::LinkState {
  std::atomic<uint64_t> requests;
  std::atomic<uint64_t> bytes;
  Duration delay;
  std::atomic<double> bytes_a_second;
};

namespace {

/// As much as the buffers of a TCP connection hold.
constexpr size_t most_queued_bytes = 4 << 20;

std::shared_ptr<Share::LinkState> map_link_state(const std::string& file) {
  const Descriptor opened{::open(file.c_str(), O_RDWR | O_CLOEXEC)};
  void* memory = ::mmap(nullptr, sizeof(Share::LinkState), PROT_READ | PROT_WRITE, MAP_SHARED, opened.get(), 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map " + file};
  return {static_cast<Share::LinkState*>(memory), [](Share::LinkState* state) { ::munmap(state, sizeof *state); }};
}

std::shared_ptr<Share::LinkState> new_link_state(const Scratch& scratch, const Share::Options& options) {
  // An earlier link may still have its file mapped.
  std::filesystem::remove(scratch.path("link"));
  std::shared_ptr<Share::LinkState> state = map_link_state(scratch.sparse("link", Bytes{sizeof(Share::LinkState)}));
  state->delay = options.delay;
  state->bytes_a_second = options.bandwidth.per_second;
  return state;
}

/// The request, and the data of its answer. A read ends in the length that it asks for.
size_t bytes_on_link(const std::string& packet) {
  constexpr char read_type = 5;
  uint32_t length = 0;
  if (packet[sizeof length] == read_type) std::memcpy(&length, &packet[packet.size() - sizeof length], sizeof length);
  return packet.size() + ntohl(length);
}

/// Carries SFTP requests from standard input to a server, whose answers go straight to standard output.
class Link {
 public:
  explicit Link(const std::string& state_file) : state_{map_link_state(state_file)} {}

  int run() {
    // NOLINTNEXTLINE(cert-env33-c): a fixed command
    FILE* server = ::popen("exec /usr/lib/openssh/sftp-server", "w");
    ::prctl(PR_SET_TIMERSLACK, 1);
    std::thread sender{[&] { deliver(server); }};
    for (uint32_t size = 0; std::fread(&size, sizeof size, 1, stdin) == 1; ++state_->requests) {
      std::string packet(sizeof size + ntohl(size), '\0');
      std::memcpy(packet.data(), &size, sizeof size);
      if (std::fread(&packet[sizeof size], ntohl(size), 1, stdin) != 1) break;
      send(std::move(packet));
    }
    send("");
    sender.join();
    return ::pclose(server);
  }

 private:
  void send(std::string packet) {
    std::unique_lock lock{mutex_};
    has_changed_.wait(lock, [&] { return queued_bytes_ < most_queued_bytes; });
    queued_bytes_ += packet.size();
    on_their_way_.emplace_back(std::chrono::steady_clock::now() + state_->delay, std::move(packet));
    has_changed_.notify_all();
  }

  void deliver(FILE* server) {
    for (Instant free_at{};;) {
      std::unique_lock lock{mutex_};
      has_changed_.wait(lock, [&] { return !on_their_way_.empty(); });
      const auto [due, packet] = std::move(on_their_way_.front());
      on_their_way_.pop_front();
      queued_bytes_ -= packet.size();
      has_changed_.notify_all();
      lock.unlock();
      if (packet.empty()) return;
      const size_t bytes = bytes_on_link(packet);
      free_at =
          std::max(free_at, due) + Duration{std::llround(static_cast<double>(bytes) / state_->bytes_a_second * 1e9)};
      std::this_thread::sleep_until(free_at);
      state_->bytes += bytes;
      if (std::fwrite(packet.data(), packet.size(), 1, server) != 1 || std::fflush(server) != 0) return;
    }
  }

  std::shared_ptr<Share::LinkState> state_;
  std::mutex mutex_;
  std::condition_variable has_changed_;
  size_t queued_bytes_ = 0;
  std::deque<std::pair<std::chrono::steady_clock::time_point, std::string>> on_their_way_;
};

/// sshfs starts this in place of ssh.
const Subject link_subject{"link", [](const Words& arguments) { return Link{arguments.at(0)}.run(); }};

dev_t device_of(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_dev : 0;
}

}  // namespace

FuseMount::FuseMount(std::string directory, const Words& server) : directory_{std::move(directory)} {
  std::filesystem::create_directories(directory_);
  const dev_t beneath = device_of(directory_);
  server_.emplace(server);
  for (int tries = 0; device_of(directory_) == beneath; ++tries) {
    if (tries == 1000) throw std::runtime_error{server.front() + " has not mounted " + directory_};
    std::this_thread::sleep_for(10ms);
  }
}

FuseMount::~FuseMount() {
  try {
    output_of({"fusermount3", "-uz", directory_});
    // A cache may still be fetching, and the server ends once that is done.
    server_->finish();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
}

Share::Share(const Scratch& scratch, const Options& options)
    : link_{new_link_state(scratch, options)},
      mount_{scratch.path(options.folder),
             Words{"sshfs", "-f", "-o", "ssh_command=" + own_program() + " link " + scratch.path("link"),
                   "server:" + scratch.path("served/"), scratch.path(options.folder)} +
                 (options.is_public ? Words{"-o", "allow_other"} : Words{})} {}

void Share::set_bandwidth(ByteRate bandwidth) const { link_->bytes_a_second = bandwidth.per_second; }
double Share::requests() const { return static_cast<double>(link_->requests); }
double Share::bytes() const { return static_cast<double>(link_->bytes); }

}  // namespace weir::bench
