#include "tests/storage/rig.hpp"

#include <fcntl.h>
#include <malloc.h>

#include <fstream>

#include "base/yaml.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/stack_environment.hpp"

namespace weir::test {
namespace {

constexpr size_t sector = 512;

Disk* disk_to_mount = nullptr;

struct FlakyDisk {
  static constexpr auto name = "flaky_disk";
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;

  struct Scratch {
    uint64_t began_at;
  };

  Result<> start(Executor& executor) {
    if (disk == nullptr) disk = disk_to_mount;
    disk->kept_file = executor.environment().kept_file;
    for (const auto& [suffix, bytes] : std::exchange(disk->kept, {})) std::ofstream{disk->kept_file + suffix} << bytes;
    return {};
  }
  [[nodiscard]] Geometry geometry() const {
    return {.size = {disk->bytes.size()}, .alignment = {disk->alignment}, .identity = disk->identity};
  }

  Verdict submit(Request& request, Context& context) const {
    if (const int error = geometry().check(request); error != 0) return done(error);
    if (disk->error != 0 && request.op != Op::read) return done(-disk->error);
    const bool is_change = request.op == Op::write || (request.op == Op::discard && request.size > 0_B);
    uint64_t& began_at = context.scratch<Scratch>().began_at;
    if (!request.resumed()) {
      began_at = ++disk->events;
      if (is_change) begin_write(request);
      if (request.op != Op::read && disk->on_change) disk->on_change();
      return resume_at(context.now() + 1us * (1 + disk->random() % 200));
    }
    if (request.op == Op::read) {
      std::memcpy(request.data.data(), &disk->bytes[request.offset], request.data.size());
      disk->bytes_read += request.data.size();
    }
    for (auto& [replaced, write] : disk->unflushed) {
      if (is_change && write.ended_at == 0 && write.offset == request.offset) write.ended_at = ++disk->events;
    }
    if (request.op == Op::sync) {
      ++disk->syncs;
      std::erase_if(disk->unflushed, [&](const auto& each) { return each.second.ended_at - 1 < began_at; });
    }
    return done(std::ssize(request.data));
  }

  /// A discard writes zeroes.
  void begin_write(const Request& request) const {
    Disk::Write write{request.offset, {reinterpret_cast<const char*>(request.data.data()), request.data.size()}};
    write.bytes.resize(request.size.count);
    std::string replaced = disk->bytes.substr(write.offset, write.bytes.size());
    disk->bytes.replace(write.offset, write.bytes.size(), write.bytes);
    disk->unflushed.emplace_back(std::move(replaced), std::move(write));
  }

  Disk* disk = nullptr;
};

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().text()};
  return detail::unwrap(std::move(result));
}

std::span<std::byte> bytes_of(std::string_view text) {
  return {reinterpret_cast<std::byte*>(const_cast<char*>(text.data())), text.size()};
}

}  // namespace

std::string Disk::after_power_failure() {
  std::string image = bytes;
  std::vector<const Write*> writes;
  for (size_t index = unflushed.size(); index-- > 0;) {
    const auto& [replaced, write] = unflushed[index];
    image.replace(write.offset, replaced.size(), replaced);
    writes.push_back(&write);
  }
  std::ranges::shuffle(writes, random);
  // Now and then nearly all arrives, so that the log's end is met deep in what was not flushed.
  const uint64_t luck = random() % 2 == 0 ? 3 : 12;
  for (const Write* write : writes) {
    const uint64_t fate = random() % luck;
    const uint64_t odds = 3 + random() % 200;
    for (size_t at = 0; fate != 0 && at < write->bytes.size(); at += sector) {
      const uint64_t tear = fate == 1 ? random() % odds : 2;
      if (tear == 0) continue;
      std::memcpy(&image[write->offset + at], tear == 1 ? noise(sector, random()).data() : &write->bytes[at], sector);
    }
  }
  return image;
}

Disk Disk::after_kill() {
  Disk left{bytes, random()};
  left.identity = identity;
  for (const auto& [replaced, write] : unflushed) {
    if (write.ended_at == 0 && random() % 2 == 0) left.bytes.replace(write.offset, replaced.size(), replaced);
  }
  for (const auto& entry : std::filesystem::directory_iterator{std::filesystem::path{kept_file}.parent_path()}) {
    if (!entry.path().native().starts_with(kept_file)) continue;
    std::string& copy = left.kept[entry.path().native().substr(kept_file.size())];
    copy.resize(entry.file_size());
    std::ifstream{entry.path()}.read(copy.data(), std::ssize(copy));
  }
  return left;
}

std::string_view noise(size_t size, uint64_t seed) {
  constexpr size_t most = (4_MiB).count;
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> made(2 * most / sizeof(uint64_t));
    std::ranges::generate(made, std::mt19937_64{});
    return made;
  }();
  return {reinterpret_cast<const char*>(words.data()) + seed % most, std::min(size, most)};
}

struct Rig::Parts final : WorkerPool, Clock {
  Parts() {
    // Tests mount thousands of times, each with copies of a whole disk.
    ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
    ::mallopt(M_TRIM_THRESHOLD, 256 << 20);
    std::string name =
        (::access("/dev/shm", W_OK) == 0 ? "/dev/shm" : std::filesystem::temp_directory_path()) / "weir-test-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make " + name};
    directory = name;
  }
  ~Parts() {
    port.reset();
    stack.reset();
    std::error_code ignored;
    std::filesystem::remove_all(directory, ignored);
  }

  [[nodiscard]] Result<Plan> plan(const std::string& modules) const {
    return plan_stack(WEIR_TRY(parse_yaml("{mount: '" + mount + "', modules: [" + modules + ", {type: flaky_disk}]}")));
  }

  /// False if there is nothing to do until after `end`.
  bool step(Instant end) {
    const bool has_moved = engine->poll() || !blocking.empty();
    for (OffloadedWork* offload : std::exchange(blocking, {})) {
      offload->run(offload->argument);
      const EngineLock lock{*engine};
      engine->pipeline().end_offload(*offload);
    }
    if (has_moved) return true;
    const Instant next = engine->due_at();
    time = std::max(time, std::min(next, end));
    return next <= end;
  }

  Instant now() override { return time; }
  Result<> add(std::shared_ptr<Engine> added) override {
    engine = std::move(added);
    return {};
  }
  void remove(Engine& /*engine*/) override {}
  void run_blocking(Engine& /*engine*/, OffloadedWork& offload) override { blocking.push_back(&offload); }
  void pause(Duration /*waited*/) override { step(time + 1ms); }
  [[nodiscard]] Duration grant_deadline() const override { return 1s; }

  std::filesystem::path directory;
  std::string mount;
  Instant time{1h};
  StackLookup lookup;
  std::vector<OffloadedWork*> blocking;
  std::shared_ptr<Engine> engine;
  std::unique_ptr<MountedStack> stack;
  std::unique_ptr<LocalPort> port;
};

Rig::Rig(Disk& disk, const std::string& modules, const std::string& mount, bool is_inspected)
    : parts_{std::make_unique<Parts>()} {
  Parts& parts = *parts_;
  parts.mount = mount;
  parts.lookup.is_inspected = is_inspected;
  disk_to_mount = &disk;
  parts.stack = must(MountedStack::create(parts.directory, must(parts.plan(modules)), 0, parts, &parts, &parts.lookup));
  parts.port = parts.stack->enter();
}

Rig::~Rig() = default;

Result<> Rig::change(const std::string& modules) { return parts_->stack->change(WEIR_TRY(parts_->plan(modules))); }

void Rig::send(const Request& request, Reply reply, void* argument) {
  Request sent = request;
  if (sent.caller == nullptr) sent.caller = &caller;
  sent.size = {sent.data.size()};
  sent.id = id;
  sent.is_replayed = is_replaying;
  parts_->port->send(sent, reply, argument);
}

Descriptor Rig::hold_liveness_lock(uint64_t liveness_lock) const {
  Descriptor held{::open((parts_->directory / liveness_directory_name).c_str(), O_RDONLY | O_CLOEXEC)};
  const struct flock range { F_RDLCK, SEEK_SET, static_cast<off_t>(liveness_lock), files::liveness_lock_size, 0 };
  if (::fcntl(held.get(), F_OFD_SETLK, &range) != 0) throw std::runtime_error{"cannot hold a liveness lock"};
  return held;
}

int64_t Rig::call(const Request& request) {
  std::optional<int64_t> result;
  send(
      request, [](void* argument, const Request& ended) { *static_cast<decltype(result)*>(argument) = ended.result; },
      &result);
  run_until([&] { return result.has_value(); });
  return *result;
}

void Rig::run_until(const std::function<bool()>& is_met) {
  for (const Instant end = parts_->time + 1min; !is_met();) {
    if (!parts_->step(end) && !is_met()) throw std::runtime_error{"the stack has come to a halt"};
  }
}

void Rig::run_for(Duration time) {
  for (const Instant end = parts_->time + time; parts_->step(end);) continue;
}

Request Rig::put_request(std::string_view key, std::string_view value, uint32_t flags) {
  return {.kind = Kind::key_value, .op = Op::write, .path = key, .data = bytes_of(value), .flags = flags};
}

int64_t Rig::put(std::string_view key, std::string_view value, uint32_t flags) {
  return std::min<int64_t>(call(put_request(key, value, flags)), 0);
}

int64_t Rig::erase(std::string_view key) { return call({.kind = Kind::key_value, .op = Op::unlink, .path = key}); }

int64_t Rig::apply(const std::vector<std::pair<std::string, std::optional<std::string_view>>>& changes) {
  std::string encoded;
  for (const auto& [key, value] : changes) {
    const kv::EncodedChange head{static_cast<uint32_t>(value.value_or("").size()), static_cast<uint16_t>(key.size()),
                                 !value};
    encoded.append(reinterpret_cast<const char*>(&head), sizeof head).append(key).append(value.value_or(""));
  }
  return put("", encoded, kv::flag::batch);
}

int64_t Rig::sync() { return call({.kind = Kind::key_value, .op = Op::sync}); }

std::string Rig::get(std::string_view key, uint64_t offset, size_t size) {
  int64_t result = call({.kind = Kind::key_value, .op = Op::stat, .path = key});
  std::string value(std::min(size, static_cast<size_t>(std::max<int64_t>(result, 0)) + 1), '?');
  if (result >= 0) result = call({.kind = Kind::key_value, .path = key, .offset = offset, .data = bytes_of(value)});
  if (result < 0) return std::string{"<"} + ::strerrorname_np(static_cast<int>(-result)) + '>';
  value.resize(static_cast<size_t>(result));
  return value;
}

std::vector<std::string> Rig::list(std::string_view prefix, size_t page_size) {
  std::vector<std::string> keys;
  for (const std::string room(page_size, '\0');;) {
    const std::string after = keys.empty() ? "" : keys.back();
    const int64_t size =
        call({.kind = Kind::key_value, .op = Op::readdir, .path = prefix, .data = bytes_of(room), .target = after});
    if (size < 0) throw std::runtime_error{std::string{"cannot list: "} + std::strerror(static_cast<int>(-size))};
    if (size == 0) return keys;
    std::span<const std::byte> page = bytes_of(room).first(static_cast<size_t>(size));
    for (std::string_view key = kv::take_key(page); !key.empty(); key = kv::take_key(page)) keys.emplace_back(key);
  }
}

Contents Rig::contents() {
  Contents all;
  for (const std::string& key : list()) all[key] = get(key);
  return all;
}

kv::Usage Rig::usage() {
  kv::Usage found;
  call({.kind = Kind::key_value, .op = Op::statfs, .data = std::as_writable_bytes(std::span{&found, 1})});
  return found;
}

int64_t Rig::file_call(Op op, std::string_view path, files::Call& details, std::string_view target) {
  std::pair<files::Call, std::array<std::byte, 4096>> data{details, {}};
  const int64_t result =
      call({.op = op, .path = path, .data = std::as_writable_bytes(std::span{&data, 1}), .target = target});
  details = data.first;
  return result;
}

int64_t Rig::on_path(Op op, std::string_view path, files::Call details, std::string_view target) {
  return file_call(op, path, details, target);
}

int64_t Rig::write(uint64_t handle, std::string_view bytes, uint64_t offset) {
  return call({.op = Op::write, .offset = offset, .data = bytes_of(bytes), .argument = handle});
}

}  // namespace weir::test

WEIR_MODULE(weir::test::FlakyDisk)
