package sqlplan

import (
	"strings"
	"unicode"
)

// SurelyOnlyReads reports whether a statement is a SELECT that assigns nothing and calls only built-in functions. It does not
// parse, so it is quick, and is false for some that are.
func SurelyOnlyReads(sql string) bool {
	start := strings.TrimLeft(sql, "( \t\r\n")
	if len(start) < len("SELECT") || !strings.EqualFold(start[:len("SELECT")], "SELECT") || strings.Contains(sql, ":=") {
		return false
	}
	for before := range strings.SplitSeq(sql[:strings.LastIndexByte(sql, '(')+1], "(") {
		spaced := strings.TrimRightFunc(before, unicode.IsSpace)
		rest := strings.TrimRightFunc(spaced, func(r rune) bool { return !unicode.IsSpace(r) && !strings.ContainsRune(",=<>+-*)!|&", r) })
		// A comment may stand between a name and its parenthesis.
		if name := spaced[len(rest):]; (name != "" && !BuiltIn(strings.ToLower(name))) || strings.ContainsAny(before, "#") ||
			strings.Contains(before, "-- ") {
			return false
		}
	}
	return true
}

// BuiltIn reports whether a word before a parenthesis is known not to be a stored function. A missing word is
// harmless: the statement is only treated as one that may write.
func BuiltIn(name string) bool {
	switch name {
	// Keywords and types
	case "select", "distinct", "from", "join", "on", "using", "where", "and", "or", "xor", "not", "in", "exists", "by", "having", "as", "over",
		"union", "all", "any", "case", "when", "then", "else", "between", "like", "regexp",
		"rlike", "div", "interval", "lateral", "partition", "row", "values", "index", "key",
		"binary", "char", "decimal", "datetime", "float", "varchar":
	// Aggregates and windows
	case "count", "sum", "min", "max", "avg", "group_concat", "any_value",
		"bit_and", "bit_or", "bit_xor", "std", "stddev", "stddev_pop", "stddev_samp",
		"variance", "var_pop", "var_samp", "json_arrayagg", "json_objectagg", "grouping",
		"row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead", "first_value", "last_value", "nth_value":
	// Choices and numbers
	case "coalesce", "ifnull", "isnull", "nullif", "if", "elt", "field", "greatest", "least", "cast", "convert",
		"round", "floor", "ceil", "ceiling", "truncate", "abs", "sign", "mod", "pow",
		"power", "sqrt", "exp", "ln", "log", "log2", "log10", "rand", "conv",
		"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "radians", "degrees", "pi", "st_distance_sphere", "point":
	// Text
	case "concat", "concat_ws", "lower", "upper", "lcase", "ucase", "length",
		"char_length", "character_length", "substring", "substr", "mid", "substring_index",
		"left", "right", "trim", "ltrim", "rtrim", "lpad", "rpad", "replace", "repeat",
		"reverse", "format", "instr", "locate", "position", "strcmp", "ascii",
		"find_in_set", "regexp_like", "regexp_replace", "regexp_substr", "regexp_instr", "match", "against", "database",
		"hex", "unhex", "md5", "sha1", "sha2", "crc32", "to_base64", "from_base64",
		"aes_encrypt", "aes_decrypt", "bin_to_uuid", "uuid_to_bin", "inet_aton", "inet_ntoa":
	// Times
	case "now", "curdate", "curtime", "current_date", "current_time", "current_timestamp", "utc_date", "utc_time", "utc_timestamp",
		"date", "time", "timestamp", "year", "quarter", "month", "monthname", "week", "weekofyear", "yearweek", "weekday",
		"day", "dayname", "dayofweek", "dayofmonth", "dayofyear", "last_day", "hour", "minute", "second", "microsecond", "extract",
		"date_format", "time_format", "str_to_date", "date_add", "date_sub", "adddate", "subdate", "addtime", "subtime", "timestampadd",
		"datediff", "timediff", "timestampdiff", "period_diff", "to_days", "from_days", "to_seconds", "time_to_sec", "sec_to_time",
		"makedate", "maketime", "convert_tz", "unix_timestamp", "from_unixtime", "sleep":
	// JSON
	case "json_extract", "json_unquote", "json_value", "json_contains",
		"json_contains_path", "json_overlaps", "json_search", "json_length", "json_keys",
		"json_type", "json_valid", "json_quote", "json_array", "json_object", "json_table", "columns":
	default:
		return false
	}
	return true
}
