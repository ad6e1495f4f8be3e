package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
)

// These are ids of collations.
const (
	utf8mb4   = 45
	binarySet = 63
)

// charset is a client's character set. The servers' connections have utf8mb4, and the gateway converts.
type charset struct {
	id   uint16
	name string
	// width is the most bytes of one character.
	width     uint32
	isDefault bool
}

// encoding returns nil if no conversion is needed.
func (c charset) encoding() (encoding.Encoding, error) {
	name, known := map[string]string{"latin1": "windows-1252", "latin2": "ISO-8859-2", "cp850": "IBM850", "cp852": "IBM852", "cp866": "IBM866",
		"cp1250": "windows-1250", "cp1251": "windows-1251", "koi8r": "KOI8-R", "gbk": "GBK", "gb2312": "GBK", "gb18030": "GB18030",
		"big5": "Big5", "sjis": "Shift_JIS", "cp932": "Shift_JIS", "ujis": "EUC-JP", "euckr": "EUC-KR"}[c.name]
	switch {
	case known:
		return ianaindex.IANA.Encoding(name)
	case strings.HasPrefix(c.name, "utf8"), c.name == "ascii", c.name == "binary":
		return nil, nil //nolint:nilnil // see above
	}
	return nil, mysql.NewError(mysql.ER_UNKNOWN_CHARACTER_SET, fmt.Sprintf("the gateway lacks the character set %.40q; use utf8mb4", c.name))
}

func (c charset) decode(text string) string {
	if e, _ := c.encoding(); e != nil {
		text, _ = e.NewDecoder().String(text) // it replaces what is not valid
	}
	return text
}

// encoder returns nil if no conversion is needed. Like MySQL, it writes "?" for a character that the set lacks.
func (c charset) encoder() func([]byte) []byte {
	e, _ := c.encoding()
	if e == nil {
		return nil
	}
	encoder := encoding.ReplaceUnsupported(e.NewEncoder())
	return func(text []byte) []byte {
		encoded, _ := encoder.Bytes(text)
		return bytes.ReplaceAll(encoded, []byte{encoding.ASCIISub}, []byte("?"))
	}
}

func (c *client) inItsCharset(err error) error {
	if own, ok := errors.AsType[*mysql.MyError](err); ok && c.gets.encoder() != nil {
		return &mysql.MyError{Code: own.Code, State: own.State, Message: string(c.gets.encoder()([]byte(own.Message)))}
	}
	return err
}

// set is session.Options.Set.
func (c *client) set(name, value string) (handled bool, _ error) {
	into := map[string]*charset{"character_set_client": &c.sends, "character_set_results": &c.gets}[name]
	value = strings.ToLower(value)
	switch {
	case name == "collation_connection":
		return !strings.HasPrefix(value, "utf8mb4_") && value != "default", nil // the servers' connections keep their character set
	case into == nil:
		return false, nil
	case value == "null", value == "default", value == "utf8":
		*into = c.charsets[utf8mb4]
		return true, nil
	}
	found := charset{name: value}
	for _, known := range c.charsets {
		if known.name == value && known.isDefault {
			found = known
		}
	}
	_, err := found.encoding()
	if err == nil && found.id == 0 {
		err = mysql.NewDefaultError(mysql.ER_UNKNOWN_CHARACTER_SET, value)
	}
	if err == nil {
		*into = found
	}
	return true, err
}

// variable is session.Options.Fixed.
func (c *client) variable(name string) (value any, has bool) {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	switch strings.Replace(name, "@@global.", "@@", 1) {
	case "user()", "session_user()", "system_user()":
		return c.user + "@" + host, true
	case "current_user()":
		return c.user + "@%", true
	case "connection_id()", "@@pseudo_thread_id":
		return int64(c.id), true
	case "version()", "@@version":
		return c.version, true
	case "@@version_comment":
		return "shardgene gateway, read-only", true
	case "@@character_set_client", "@@character_set_connection":
		return c.sends.name, true
	case "@@character_set_results":
		return c.gets.name, true
	case "@@max_allowed_packet":
		return int64(largestPacket), true
	case "@@max_connections":
		return int64(c.limits.connections), true
	case "@@wait_timeout", "@@interactive_timeout":
		return int64(c.limits.idle.Seconds()), true
	case "@@net_write_timeout":
		return int64(c.limits.stall.Seconds()), true
	case "@@warning_count", "@@error_count":
		return int64(0), true
	}
	return nil, false
}
