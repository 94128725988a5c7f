#include <list>
#include <map>
#include <weir/key_value.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

/// An LRU cache of values. It is write-through, so it does not affect durability.
struct Cache {
  static constexpr auto name = "cache";
  static constexpr auto help = "Keeps recently read values in memory";
  static constexpr auto takes = Kind::key_value;

  /// The bytes that an entry's list node, tree node and their allocations take.
  static constexpr size_t overhead = 192;

  struct Options {
    Bytes size = 64_MiB;
    static constexpr auto fields = std::tuple{
        field("size", &Options::size, "The most memory that it takes; it keeps no value over an eighth of this")};
  };

  struct Kept {
    std::string key;
    kv::Buffer value;
    kv::Form form;
  };

  /// A read is not cached if it overlaps a write to its key. Keys with the same hash share these counters.
  struct Writes {
    uint32_t begun = 0;
    uint32_t in_flight = 0;
  };

  static Result<> configure(const Options& /*options*/, Setup& setup) {
    setup.remembers_the_rest();
    return {};
  }
  static bool accepts(const Options& /*options*/) { return true; }
  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }
  void stop() { shrink_to(0); }
  void activate(const Options& wanted, Context& /*context*/, const std::map<std::string, ChannelId>& /*channels*/) {
    shrink_to(wanted.size.count);
  }

  Verdict submit(Request& request, Context& /*context*/) {
    if (request.op == Op::write || request.op == Op::unlink) return serve(*executor, request, write(request));
    if (request.op != Op::read && request.op != Op::stat) return forward();
    if ((request.flags & kv::flag::in_snapshot) != 0) return forward();
    const auto found = by_key.find(request.path);
    if (found == by_key.end()) return request.op == Op::stat ? forward() : serve(*executor, request, read(request));
    latest_first.splice(latest_first.begin(), latest_first, found->second);
    return done(kv::deliver(request, found->second->value.bytes(), found->second->form));
  }

  Task<int64_t> read(Request& request) {
    const Writes& writes = writes_of(request.path);
    const bool is_quiet = writes.in_flight == 0 && ranges.in_flight == 0;
    const uint32_t begun = writes.begun + ranges.begun;
    const auto largest = static_cast<int64_t>(options.size.count / 8);
    kv::Fetched fetched;
    fetched.whole_up_to = std::max(largest, request.fetched != nullptr ? request.fetched->whole_up_to : -1);
    Request sent = request;
    sent.fetched = &fetched;
    const int64_t result = co_await Next{*executor, &request}.send(sent);
    if (result < 0 || !fetched.is_filled) co_return result;

    const int64_t delivered = kv::deliver(request, fetched.value.bytes(), fetched.form);
    if (is_quiet && begun == writes.begun + ranges.begun && std::ssize(fetched.value.bytes()) <= largest) {
      keep(request.path, fetched);
    }
    co_return delivered;
  }

  /// Forwards the changes as decoded here, because a client could alter the encoded batch after the cache has read it.
  Task<int64_t> write(Request& request) {
    const kv::Changes changes{request};
    if (changes.error() != 0 || changes.all().empty()) co_return changes.error();
    for (const kv::Change& change : changes.all()) {
      ++writes_of(change).begun;
      ++writes_of(change).in_flight;
      forget_changed(change);
    }
    Request sent = request;
    sent.changes = changes.all();
    const int64_t result = co_await Next{*executor, &request}.send(sent);
    for (const kv::Change& change : changes.all()) --writes_of(change).in_flight;
    co_return result;
  }

  Writes& writes_of(std::string_view key) { return by_hash[std::hash<std::string_view>{}(key) % by_hash.size()]; }
  Writes& writes_of(const kv::Change& change) {
    return change.action == kv::Change::Action::erase_onward ? ranges : writes_of(change.key);
  }

  void keep(std::string_view key, kv::Fetched& fetched) {
    if (by_key.contains(key)) return;
    used += key.size() + fetched.value.size() + overhead;
    latest_first.push_front({std::string{key}, std::move(fetched.value), fetched.form});
    by_key.emplace(latest_first.front().key, latest_first.begin());
    shrink_to(options.size.count);
  }

  void forget_changed(const kv::Change& change) {
    const bool is_range = change.action == kv::Change::Action::erase_onward;
    for (auto place = by_key.lower_bound(change.key); place != by_key.end();) {
      if (is_range ? !place->first.starts_with(change.key.substr(0, change.prefix_size)) : place->first != change.key)
        break;
      drop((place++)->second);
    }
  }

  void drop(std::list<Kept>::iterator kept) {
    used -= kept->key.size() + kept->value.size() + overhead;
    by_key.erase(kept->key);
    latest_first.erase(kept);
  }

  void shrink_to(uint64_t size) {
    while (used > size) drop(std::prev(latest_first.end()));
  }

  Options options;
  Executor* executor = nullptr;
  std::list<Kept> latest_first;
  std::map<std::string_view, std::list<Kept>::iterator> by_key;
  uint64_t used = 0;
  std::array<Writes, 1024> by_hash{};
  Writes ranges;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Cache)
