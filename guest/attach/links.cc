#include "guest/attach/links.hpp"

#include "guest/attach/fixed_text.hpp"

namespace weir::guest {
bool Link::exempts(std::string_view program) const {
  return std::ranges::any_of(exempt, [&](std::string_view name) { return base_name(name) == base_name(program); });
}

std::string_view Links::keep(std::string_view text, bool decodes) {
  char* start = letters_.data() + letter_count_;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = decodes && text[at] == '%' && at + 2 < text.size();
    letters_[letter_count_++] = is_escape ? static_cast<char>(number_in<uint8_t>({&text[at + 1], 2}, 16)) : text[at];
    if (is_escape) at += 2;
  }
  return {start, letters_.data() + letter_count_};
}

bool Links::parse(std::string_view text) {
  if (text.size() > max_links_text) return false;
  text_ = keep(text, false);
  while (!text.empty()) {
    if (count_ == max_links || !parse_link(take_until(text, ":"))) return false;
  }
  return true;
}

bool Links::parse_link(std::string_view fields) {
  Link link{};
  while (!fields.empty()) {
    std::string_view value = take_until(fields, ",");
    const std::string_view key = take_until(value, "=");
    value = keep(value, true);
    if (key == "v") link.is_understood = value == link_version;
    if (key == "dir") link.directory = value;
    if (key == "owner") link.owner = number_in<uint32_t>(value);
    if (key == "safe") link.safe_calls = number_in<uint32_t>(value);
    if (key == "socket") link.socket = value;
    if (key == "token") link.token = value;
    if (key == "run") link.run = value;
    if (key == "private") link.is_private = true;
    if (key == "strict") link.is_strict = true;
    if (key == "write-back") link.writes_back = true;
    if (key == "drop-cache") link.drops_cache = true;
    if (key == "charge-deletes") link.charges_deletes = true;
    if (key == "refuse-unseen-rings") link.refuses_unseen_rings = true;
    if (key == "watched") link.is_watched = true;
    if (key == "probed") link.is_probed = true;
    if (key == "intercept") link.interception = interception_named(value);
    if (key == "bind") link.bound_stack = value == "all" ? Link::all_stacks : number_in<uint64_t>(value);
    for (const auto& [name, list] :
         {std::pair{"path", &link.paths}, std::pair{"except", &link.excepted}, std::pair{"exempt", &link.exempt}}) {
      if (key != name) continue;
      if (item_count_ == max_link_items) return false;
      // The items of one list are written one after another.
      items_[item_count_++] = value;
      *list = {items_.data() + item_count_ - list->size() - 1, list->size() + 1};
    }
  }
  links_[count_++] = link;
  return true;
}

}  // namespace weir::guest
