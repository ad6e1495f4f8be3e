package server

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// checkLocal is for a server without a token. Listening on loopback is not enough: a web page can make a browser call
// that address, or point its own name at it, and a proxy on this machine passes on anyone's requests.
func (s *Server) checkLocal(r *http.Request) error {
	if s.Token != "" {
		return nil
	}
	sign := foreignSign(r)
	if sign == "" {
		return nil
	}
	return failure(http.StatusForbidden, "without a token only local programs are served, and the header "+sign+
		" shows a web page or a proxy; call 127.0.0.1 directly, or set SHARDGENE_TOKEN")
}

// foreignSign returns the name of a header that a local program would not send so.
func foreignSign(r *http.Request) string {
	for name, values := range r.Header {
		switch {
		case name == "Sec-Fetch-Site" && values[0] == "none": // an address that was typed into a browser
		case name == "Origin", name == "Referer", name == "Sec-Fetch-Site", name == "Forwarded", name == "Via", name == "X-Real-Ip":
			return name
		case strings.HasPrefix(name, "X-Forwarded-"):
			return "X-Forwarded-…"
		}
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if ip, _ := netip.ParseAddr(host); !ip.Unmap().IsLoopback() && !strings.EqualFold(host, "localhost") && host != "" {
		return "Host"
	}
	return ""
}
