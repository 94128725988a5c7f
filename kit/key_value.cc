#include <weir/key_value.hpp>

namespace weir::kv {
namespace {

/// Below this size, working in the stack's turn is faster than offloading the work.
constexpr size_t large_work = (128_KiB).count;

}  // namespace

const char* describe_error(int error_number) {
  switch (error_number) {
    case EBADMSG: return "it is damaged: its checksum does not match";
    case EKEYREJECTED: return "what is stored was encrypted with another key";
    case ENOKEY: return "it is encrypted, and this stack has no `encrypt` in that place";
    case EMEDIUMTYPE: return "it was written through other modules (compress, encrypt, checksum) than this stack has";
    default: return std::strerror(error_number);
  }
}

int check_key(std::string_view key) {
  if (key.empty()) return -EINVAL;
  return key.size() > longest_key ? -ENAMETOOLONG : 0;
}

Changes::Changes(const Request& request) : all_{request.changes} {
  if (all_.empty() && request.op == Op::write && (request.flags & flag::batch) != 0) {
    error_ = decode(request.data);
    all_ = decoded_;
  } else if (all_.empty()) {
    only_ = request.op == Op::write ? Change{Change::Action::put, request.path, request.data}
                                    : Change{Change::Action::erase, request.path};
    all_ = {&only_, 1};
  }
  for (const Change& change : all_) {
    if (error_ == 0) error_ = check_key(change.key);
    if (error_ == 0 && change.form.is_plain() && change.value.size() > largest_value) error_ = -EFBIG;
  }
}

int Changes::decode(std::span<const std::byte> encoded) {
  if (encoded.size() > largest_batch) return -EFBIG;
  std::vector<size_t> key_sizes;
  while (!encoded.empty()) {
    EncodedChange head{};
    if (encoded.size() < sizeof head) return -EINVAL;
    std::memcpy(&head, encoded.data(), sizeof head);
    // Without this barrier, the compiler might reread a size from the client's memory after the check.
    asm volatile("" : "+m"(head));
    encoded = encoded.subspan(sizeof head);
    if (size_t{head.key_size} + head.value_size > encoded.size()) return -EINVAL;
    if (head.key_size == 0 || head.is_erase > (head.value_size == 0 ? 1 : 0)) return -EINVAL;
    keys_.append(reinterpret_cast<const char*>(encoded.data()), head.key_size);
    key_sizes.push_back(head.key_size);
    decoded_.push_back({head.is_erase != 0 ? Change::Action::erase : Change::Action::put,
                        {},
                        encoded.subspan(head.key_size, head.value_size)});
    encoded = encoded.subspan(size_t{head.key_size} + head.value_size);
  }
  for (size_t index = 0, at = 0; index < decoded_.size(); at += key_sizes[index++]) {
    decoded_[index].key = {&keys_[at], key_sizes[index]};
  }
  return 0;
}

int error_of(Form form) { return form.outermost() == Transform::encrypt ? -ENOKEY : -EMEDIUMTYPE; }

int64_t deliver(const Request& request, std::span<const std::byte> value, Form form) {
  if (wants_whole(request, value.size(), form)) {
    *request.fetched = {request.fetched->whole_up_to, true, Buffer{value}, form};
    return 0;
  }
  if (!form.is_plain()) return error_of(form);
  if (request.op == Op::stat) return std::ssize(value);
  value = value.subspan(std::min<uint64_t>(request.offset, value.size()));
  value = value.first(std::min(value.size(), request.data.size()));
  std::copy_n(value.data(), value.size(), request.data.begin());
  return std::ssize(value);
}

bool add_to_page(std::span<std::byte> page, size_t& filled, std::string_view key) {
  const auto size = static_cast<uint16_t>(key.size());
  if (page.size() - filled < sizeof size + size) return false;
  std::memcpy(&page[filled], &size, sizeof size);
  std::memcpy(&page[filled + sizeof size], key.data(), size);
  filled += sizeof size + size;
  return true;
}

Verdict Transformer::pass(Executor& executor, Request& request) {
  switch (request.op) {
    case Op::read:
    case Op::stat: return serve(executor, request, read(executor, request));
    case Op::write: return serve(executor, request, write(executor, request));
    case Op::unlink:
    case Op::readdir:
    case Op::sync:
    case Op::statfs: return forward();
    default: return done(-EOPNOTSUPP);
  }
}

Task<int64_t> Transformer::write(Executor& executor, Request& request) const {
  const Changes given{request};
  if (given.error() != 0 || given.all().empty()) co_return given.error();
  std::vector<Change> changes{given.all().begin(), given.all().end()};
  size_t total = 0;
  for (const Change& change : changes) {
    if (change.form.is_full()) co_return -EMLINK;
    total += change.value.size();
  }

  std::vector<Buffer> encoded(changes.size());
  const auto encode_all = [&] {
    total = 0;
    for (size_t index = 0; index < changes.size(); ++index) {
      Change& change = changes[index];
      if (change.action == Change::Action::put && encode(change.key, change.value, encoded[index])) {
        change.value = encoded[index].bytes();
        change.form = change.form.within(transform_);
      }
      total += change.value.size();
    }
  };
  const Next next{executor, &request};
  if (total < large_work) {
    encode_all();
  } else {
    co_await next.compute(encode_all);
  }
  Request sent = request;
  sent.changes = changes;
  sent.data = {};
  sent.size = {total};
  const int64_t result = co_await next.send(sent);
  co_return result < 0 ? result : static_cast<int64_t>(request.size.count);
}

Task<int64_t> Transformer::read(Executor& executor, Request& request) const {
  Fetched own;
  Fetched& fetched = request.fetched != nullptr ? *request.fetched : own;
  Request sent = request;
  sent.fetched = &fetched;
  const Next next{executor, &request};
  const int64_t result = co_await next.send(sent);
  if (result < 0) co_return result;

  if (fetched.is_filled && fetched.form.outermost() == transform_) {
    int error = 0;
    const auto undo = [&] { error = decode(request.path, fetched.value); };
    if (fetched.value.size() < large_work) {
      undo();
    } else {
      co_await next.compute(undo);
    }
    if (error != 0) co_return error;
    fetched.form = fetched.form.inner();
  } else if (!trusts_others()) {
    co_return -EMEDIUMTYPE;
  }
  co_return own.is_filled ? deliver(request, own.value.bytes(), own.form) : result;
}

}  // namespace weir::kv
