package orderno

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/bwmarrin/snowflake"
)

// ID is an order number. Issued numbers are positive; zero means "none yet".
type ID int64

// Parse reads the decimal form that [ID.String] writes, and no other: a sign,
// a space, a leading zero or an exponent is an error.
func Parse(text string) (ID, error) {
	n, problem := parseDecimal(text)
	if problem != "" {
		return 0, fmt.Errorf("%w: %.40q %s", ErrInvalidNumber, text, problem)
	}
	return ID(n), nil
}

// parseDecimal accepts one spelling per value, so that equal numbers have equal text.
func parseDecimal(text string) (n int64, problem string) {
	if text == "" {
		return 0, "is empty; give the decimal digits"
	}
	for i := range len(text) {
		if text[i] < '0' || text[i] > '9' {
			return 0, "has a character other than 0-9; give the decimal digits alone"
		}
	}
	if text[0] == '0' && len(text) > 1 {
		return 0, "has a leading zero; remove it"
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, "does not fit 63 bits; check it for extra digits"
	}
	return n, ""
}

// FromSnowflake converts a bwmarrin/snowflake id, bit for bit.
func FromSnowflake(id snowflake.ID) ID { return ID(id) }

// Snowflake converts the number, bit for bit, to a type with short encodings
// such as Base58.
func (id ID) Snowflake() snowflake.ID { return snowflake.ID(id) }

// Int64 returns the number as an integer.
func (id ID) Int64() int64 { return int64(id) }

// String returns the number in decimal.
func (id ID) String() string { return strconv.FormatInt(int64(id), 10) }

// MarshalText writes the number in decimal. It also makes encoding/json write
// a string, which browsers do not round as they do a 19-digit integer.
func (id ID) MarshalText() ([]byte, error) {
	if id < 0 {
		return nil, negativeNumber(int64(id))
	}
	return strconv.AppendInt(nil, int64(id), 10), nil
}

// UnmarshalText reads what [Parse] does. On error id is unchanged.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err != nil {
		return err
	}
	*id = parsed
	return nil
}

// UnmarshalJSON reads a string or an integer. A JSON null leaves id unchanged.
func (id *ID) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if len(data) > 0 && data[0] == '"' {
		if err := json.Unmarshal(data, &text); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidNumber, err)
		}
	}
	return id.UnmarshalText([]byte(text))
}

// Value stores the number as an integer.
func (id ID) Value() (driver.Value, error) { return int64(id), nil }

// Scan reads an integer or a text column, and NULL as zero. It refuses a
// float, which has already lost the number's last digits.
func (id *ID) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*id = 0
	case int64:
		if v < 0 {
			return negativeNumber(v)
		}
		*id = ID(v)
	case uint64:
		return id.UnmarshalText(strconv.AppendUint(nil, v, 10))
	case []byte:
		return id.UnmarshalText(v)
	case string:
		return id.UnmarshalText([]byte(v))
	default:
		// GORM passes a model's own values through Scan, so any integer type can arrive.
		converted, err := driver.DefaultParameterConverter.ConvertValue(src)
		if n, ok := converted.(int64); ok && err == nil {
			return id.Scan(n)
		}
		return fmt.Errorf("%w: cannot read a %T; store numbers as BIGINT or VARCHAR", ErrInvalidNumber, src)
	}
	return nil
}

func negativeNumber(n int64) error {
	return fmt.Errorf("%w: %d is negative; numbers are positive", ErrInvalidNumber, n)
}
