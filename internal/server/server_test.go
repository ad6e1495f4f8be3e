package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/server"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
)

const configText = `
driver: sqlite
home: home.db
layout: {time_bits: 41, machine_bits: 6, gene_bits: 4, sequence_bits: 10, tag_bits: 2}
old_below: 1000
stores: {sql: "store.db?_pragma=synchronous(off)"}
shards: [{name: db0, dsn: home.db, suffix: _0}, {name: db1, dsn: home.db, suffix: _1}]
tables: [{name: orders, key: user_id, numbers: no, formats: {no: {prefix: SO, dated: true, zone: "+08:00", check_digit: true}}}]`

// sample has gene 5 and tag 0.
const sample, formattedSample = "2006924430236012544", "SO2026010220069244302360125447"

// configured has the counter "urls".
func configured(t *testing.T) server.Config {
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(configText), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	require.NoError(t, migration.SetUp(t.Context(), file))
	app, err := file.Open(t.Context(), config.Options{Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { _ = app.Close() })
	return server.Config{File: file, Generator: app.Generator, Cluster: app.Cluster, Counters: app.Counters, Logger: quiet,
		Tags: func(context.Context) ([]string, error) { return []string{"urls"}, nil }}
}

// ask takes the header as names and values in turn. A request with a body is a POST.
func ask(s http.Handler, path, body string, header ...string) (status int, answer string) {
	r, w := httptest.NewRequest(http.MethodGet, path, strings.NewReader(body)), httptest.NewRecorder()
	if body != "" {
		r.Method = http.MethodPost
	}
	r.Host = "127.0.0.1:8080"
	for pair := range slices.Chunk(header, 2) {
		if r.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	s.ServeHTTP(w, r)
	return w.Code, w.Body.String()
}

func get(t *testing.T, s http.Handler, path string) string {
	t.Helper()
	status, answer := ask(s, path, "")
	require.Equal(t, http.StatusOK, status, answer)
	return answer
}

func TestNumbers(t *testing.T) {
	cfg := configured(t)
	s, seen := server.New(cfg), map[orderno.ID]bool{}
	for _, c := range []struct {
		query, kind, body       string
		count, gene, tag, chars int
	}{
		{"?user=37", "", "", 1, 5, 0, 19},
		{"?user=38&count=10000&tag=3", "", "", 10000, 6, 3, 19},
		{"?like=2006924430236012546", "", "", 1, 5, 2, 19},
		{"?like=" + strings.ToLower(formattedSample) + "&format=orders.no&count=2", "", "", 2, 5, 0, 30},
		{"", "application/x-www-form-urlencoded", "user=3&format=decimal", 1, 3, 0, 19},
		{"", "multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"user\"\r\n\r\n4\r\n--b--\r\n", 1, 4, 0, 19},
		{"?count=2", "Application/JSON; charset=utf-8", `{"user": "9007199254740993", "like": null, "format": "orders.no"}`, 2, 1, 0, 30},
	} {
		status, text := ask(s, "/v1/numbers"+c.query, c.body, "Content-Type", c.kind)
		require.Equal(t, http.StatusOK, status, text)
		var answer struct {
			Numbers []string
			Gene    int
		}
		require.NoError(t, json.Unmarshal([]byte(text), &answer))
		require.Len(t, answer.Numbers, c.count)
		for _, number := range answer.Numbers {
			id, err := cfg.File.ParseNumber(number)
			parts, decodeErr := cfg.Generator.Layout().Decode(id)
			require.NoError(t, errors.Join(err, decodeErr))
			require.Equal(t, []int{c.gene, c.gene, c.tag, c.chars}, []int{answer.Gene, parts.Gene, parts.Tag, len(number)}, c)
			require.False(t, seen[id])
			seen[id] = true
		}
	}
}

func TestDecodeLocateAndCounters(t *testing.T) {
	s := server.New(configured(t))
	for _, number := range []string{sample, formattedSample} {
		require.JSONEq(t, `{"number": "`+sample+
			`", "time": "2026-01-02T03:04:05.678Z", "source": "clock", "datacenter": 0, "machine": 5, "gene": 5, "sequence": 0, "tag": 0,
			"formats": {"orders.no": "`+formattedSample+`"}}`, get(t, s, "/v1/decode?number="+number))
		require.JSONEq(t, `{"number": "`+number+`", "gene": 5, "shard": "db1", "tables": ["orders_1"]}`, get(t, s, "/v1/locate?number="+number))
	}
	require.JSONEq(t, `{"user": "38", "gene": 6, "shard": "db0", "tables": ["orders_0"]}`, get(t, s, "/v1/locate?user=38"))
	require.JSONEq(t, `{"ids": ["1", "2"]}`, get(t, s, "/v1/counters/urls?count=2"))
	require.Contains(t, get(t, s, "/metrics"), `shardgene_segment_fetches_total{tag="urls"} 1`)
}

func TestLeafsAndTinyIDsForms(t *testing.T) {
	cfg := configured(t)
	s := server.New(cfg)
	id, err := orderno.Parse(get(t, s, "/api/snowflake/get/37"))
	require.NoError(t, err)
	require.Zero(t, cfg.Generator.Layout().Gene(id))
	require.Equal(t, "1", get(t, s, "/api/segment/get/urls"))
	require.JSONEq(t, `{"data": [2], "code": 200, "message": ""}`, get(t, s, "/tinyid/id/nextId?bizType=urls&token=theirs&batchSize="))
	require.JSONEq(t, `{"data": [3, 4], "code": 200, "message": ""}`, get(t, s, "/tinyid/id/nextId?bizType=urls&batchSize=2"))
	require.Equal(t, "5", get(t, s, "/tinyid/id/nextIdSimple?bizType=urls"))
	require.Equal(t, "6,7,8", get(t, s, "/tinyid/id/nextIdSimple?bizType=urls&batchSize=3"))
	require.Len(t, strings.Split(get(t, s, "/tinyid/id/nextIdSimple?bizType=urls&batchSize=999999"), ","), 10_000)
	require.Regexp(t, `^{"data":null,"code":6,"message":"there is no counter`, get(t, s, "/tinyid/id/nextId?bizType=other"))
	require.Empty(t, get(t, s, "/tinyid/id/nextIdSimple?bizType=urls&batchSize=0"))
}

func TestBadRequestsGetTheirStatusAndCause(t *testing.T) {
	cfg := configured(t)
	s := server.New(cfg)
	for path, want := range map[string]string{
		"/v1/numbers":                                     "400 give either user",
		"/v1/numbers?user=1&like=" + sample:               "400 give either user",
		"/v1/numbers?user=1&user=2":                       "400 given twice",
		"/v1/numbers?user=1&size=5":                       "400 a parameter is not known",
		"/v1/numbers?user=-1":                             "400 invalid key",
		"/v1/numbers?user=%3Cb%3E":                        `400 \\u003cb\\u003e`,
		"/v1/numbers?user=%zz":                            "400 cannot be read",
		"/v1/numbers?user=1&count=10001":                  "400 from 1 to 10000",
		"/v1/numbers?user=1&count=0":                      "400 from 1 to 10000",
		"/v1/numbers?user=1&tag=4":                        "400 from 0 to 3",
		"/v1/numbers?user=1&format=SO":                    "400 orders.no",
		"/v1/numbers?like=7":                              "400 an old number",
		"/v1/locate?number=7":                             "400 an old number",
		"/v1/locate":                                      "400 give either",
		"/v1/decode":                                      "400 is empty",
		"/v1/decode?number=SO" + sample + "0":             "400 not 30",
		"/v1/decode?number=" + formattedSample[:29] + "0": `400 check digit.*"typo":true`,
		"/v1/counters/URLS":                               "404 no counter",
		"/api/segment/get/other":                          "404 no counter",
		"/tinyid/id/nextSegmentId":                        "404 no such route",
	} {
		status, answer := ask(s, path, "")
		require.Regexp(t, "^"+strings.Replace(want, " ", ` {"error":.*`, 1), fmt.Sprint(status, " ", answer), path)
	}
	require.Empty(t, cfg.Counters.Stats(), "no request has made a counter")
	for body, want := range map[string]int{`{"user": 1.5}`: 400, `{"user": [1]}`: 400, `{"user": 1`: 400,
		`[]`: 400, `{"user": 1, "user": 2}`: 400, `{"user": "` + strings.Repeat("1", 1<<20) + `"}`: 413} {
		status, _ := ask(s, "/v1/numbers", body, "Content-Type", "application/json")
		require.Equal(t, want, status, "%.20s", body)
	}
	status, _ := ask(s, "/v1/numbers?user=1", "count=2", "Content-Type", "text/plain")
	require.Equal(t, http.StatusUnsupportedMediaType, status)
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodHead, "/v1/numbers?user=1", nil))
	require.Equal(t, "405 no-store", fmt.Sprint(w.Code, " ", w.Header().Get("Cache-Control")))
}

func TestTheOperatorMayLetRequestsCreateCounters(t *testing.T) {
	cfg := configured(t)
	var tags []string
	var outage error
	cfg.CreateCounters, cfg.Tags = true, func(context.Context) ([]string, error) { return tags, outage }
	s := server.New(cfg)
	statusOf := func(tag string) int {
		status, _ := ask(s, "/v1/counters/"+tag, "")
		return status
	}
	require.JSONEq(t, `{"ids": ["1"]}`, get(t, s, "/v1/counters/shop/coupons"))
	require.Equal(t, http.StatusBadRequest, statusOf("shardgene/default"), "that one is the fallback's")
	tags = make([]string, 1000)
	require.Equal(t, http.StatusForbidden, statusOf("more"))
	outage = errors.New("down")
	require.Equal(t, []int{http.StatusServiceUnavailable, http.StatusOK}, []int{statusOf("more"), statusOf("shop/coupons")})
}

func TestTheToken(t *testing.T) {
	cfg := configured(t)
	cfg.Token = "s3cret"
	s := server.New(cfg)
	for _, path := range []string{"/v1/numbers?user=1", "/v1/counters/urls?", "/v1/decode?number=" + sample,
		"/v1/locate?user=1", "/api/snowflake/get/a?", "/api/segment/get/urls?", "/metrics?"} {
		for _, c := range []struct {
			query, header string
			want          int
		}{{"", "", 401}, {"&token=s3cre", "", 401}, {"", "Bearer s3cret2", 401}, {"&token=s3cret",
			"", 200}, {"", "bearer s3cret", 200}, {"", "Basic eDpzM2NyZXQ=", 200}} {
			status, answer := ask(s, path+c.query, "", "Authorization", c.header)
			require.Equal(t, c.want, status, path, c)
			require.NotContains(t, answer, "s3cre")
		}
	}
	require.JSONEq(t, `{"data": null, "code": 5, "message": "token is error"}`, get(t, s, "/tinyid/id/nextId?bizType=urls&token=x"))
	require.Empty(t, get(t, s, "/tinyid/id/nextIdSimple?bizType=urls"))
	require.NotEmpty(t, get(t, s, "/tinyid/id/nextIdSimple?bizType=urls&token=s3cret"))
	get(t, s, "/health")
}

func TestHealthTellsDegradedFromDown(t *testing.T) {
	cfg := configured(t)
	stores, err := cfg.File.OpenStores()
	require.NoError(t, err)
	defer stores.Close()
	for want, fallback := range map[string][]segment.Store{
		`200 200 {"status":"degraded","mode":"segment","problems":["numbers: clock stepped back"]}`: stores.CountersConfig().Stripes,
		`503 503 {"status":"down","mode":"stopped","problems":["numbers: clock stepped back"]}`:     nil,
	} {
		var behind atomic.Int64
		cfg.Generator, err = orderno.New(t.Context(), orderno.Config{
			Layout: orderno.Layout(cfg.File.Layout), Machine: orderno.Fixed(1), FallbackStripes: fallback, Logger: cfg.Logger,
			Now: func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) },
		})
		require.NoError(t, err)
		s := server.New(cfg)
		get(t, s, "/v1/numbers?user=1")
		require.JSONEq(t, `{"status": "ok", "mode": "clock", "problems": []}`, get(t, s, "/health"))
		behind.Store(int64(time.Hour))
		issuing, _ := ask(s, "/v1/numbers?user=1&count=10000", "")
		status, answer := ask(s, "/health", "")
		require.Equal(t, want+"\n", fmt.Sprint(issuing, status, " ", answer))
		require.NoError(t, cfg.Generator.Close())
	}
}

func TestARequestHasADeadlineAndOutlivesTheStop(t *testing.T) {
	cfg := configured(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cfg.Tags = func(ctx context.Context) ([]string, error) {
		stop()
		assert.Eventually(t, func() bool {
			conn, err := net.Dial("tcp", listener.Addr().String())
			return err != nil || conn.Close() != nil
		}, 3*time.Second, time.Millisecond, "it takes no new connection")
		deadline, _ := ctx.Deadline()
		assert.WithinDuration(t, time.Now(), deadline, 5*time.Second)
		return []string{"urls"}, nil
	}
	stopped := make(chan error)
	go func() { stopped <- server.New(cfg).Run(ctx, listener) }()
	response, err := http.Get("http://" + listener.Addr().String() + "/api/segment/get/urls")
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, <-stopped))
	require.Equal(t, "1", string(answer))
}

func TestWithoutATokenOnlyLocalProgramsAreAnswered(t *testing.T) {
	cfg := configured(t)
	open := server.New(cfg)
	cfg.Token = "s3cret"
	guarded := server.New(cfg)
	for _, header := range [][2]string{
		{"Host", "shop.example:8080"}, {"Host", "127.0.0.1.example"},
		{"Origin", "http://localhost:3000"}, {"Origin", "null"}, {"Referer", "https://shop.example/"},
		{"Sec-Fetch-Site", "cross-site"}, {"X-Forwarded-For", "127.0.0.1"},
		{"X-Forwarded-Host", "a"}, {"Forwarded", "for=a"}, {"X-Real-IP", "a"}, {"Via", "1.1 a"},
	} {
		for _, path := range []string{"/v1/numbers?user=1", "/api/segment/get/urls", "/metrics", "/health"} {
			status, answer := ask(open, path, "", header[:]...)
			require.Equal(t, http.StatusForbidden, status, header)
			require.Contains(t, answer, "SHARDGENE_TOKEN")
			status, _ = ask(guarded, path, "", header[0], header[1], "Authorization", "Bearer s3cret")
			require.Equal(t, http.StatusOK, status, header)
		}
	}
	for _, header := range [][2]string{{"Host", "localhost"}, {"Host", "LOCALHOST:80"},
		{"Host", "[::1]:8080"}, {"Host", "127.0.0.2"}, {"Sec-Fetch-Site", "none"}} {
		status, _ := ask(open, "/v1/numbers?user=1", "", header[:]...)
		require.Equal(t, http.StatusOK, status, header)
	}
}

func TestAJSONNumberThatABrowserMayHaveRoundedIsRefused(t *testing.T) {
	s := server.New(configured(t))
	for path, body := range map[string]string{
		"/v1/numbers": `{"like": 2006924430236012500}`, "/v1/locate": `{"user": 9007199254740992}`,
		"/v1/decode": `{"number": 2.0069244302360125e18}`,
	} {
		status, answer := ask(s, path, body, "Content-Type", "application/json")
		require.Equal(t, http.StatusBadRequest, status, body)
		require.Contains(t, answer, "send it as a string")
	}
	for body, gene := range map[string]string{`{"like": "2006924430236012544"}`: `"gene":5`, `{"user": 9007199254740991}`: `"gene":15`} {
		_, answer := ask(s, "/v1/numbers", body, "Content-Type", "application/json")
		require.Contains(t, answer, gene)
	}
}
