package unedited

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// traffic sends each request to the twin and to one of the shop's instances, and compares the answers.
type traffic struct {
	t         *testing.T
	twin      http.Handler
	instances atomic.Pointer[[]http.Handler]
	stopped   atomic.Bool
	running   sync.WaitGroup

	requests, retries atomic.Int64
}

// pair is a row's id in the twin and in the shop, as a browser has it.
type pair [2]float64

// client is a customer or several, whose rows no other touches.
type client struct {
	*traffic
	random        *rand.Rand
	users         []int
	orders, items []pair
	// ours has the shop's id for each of the twin's, by table.
	ours map[string]map[float64]float64
}

func startTraffic(t *testing.T, twin, first http.Handler) *traffic {
	tr := &traffic{t: t, twin: twin}
	tr.serveBy(first)
	for n := range 3 {
		c := &client{traffic: tr, random: rand.New(rand.NewPCG(30, uint64(n))), ours: map[string]map[float64]float64{"order": {}, "item": {}}}
		for user := 1 + n; user <= 24; user += 3 {
			c.users = append(c.users, user)
		}
		tr.running.Go(func() {
			for step := 0; !tr.stopped.Load() && !t.Failed(); step++ {
				c.step(step)
				time.Sleep(5 * time.Millisecond) // the mover needs the processor too
			}
		})
	}
	t.Cleanup(tr.stop)
	return tr
}

func (tr *traffic) serveBy(instances ...http.Handler) { tr.instances.Store(&instances) }

func (tr *traffic) stop() {
	tr.stopped.Store(true)
	tr.running.Wait()
}

// await returns after that many further requests.
func (tr *traffic) await(requests int64) {
	goal := tr.requests.Load() + requests
	require.Eventually(tr.t, func() bool { return tr.requests.Load() >= goal || tr.t.Failed() }, 2*time.Minute, 10*time.Millisecond)
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

func (c *client) step(n int) {
	user := float64(c.users[c.random.IntN(len(c.users))])
	pick := func(rows []pair) pair { return rows[c.random.IntN(len(rows))] }
	switch choice := c.random.IntN(10); {
	case choice < 3 || len(c.orders) == 0:
		c.ask("POST /users/%.0f/orders", pair{user, user}, n, "order")
	case choice == 3:
		c.ask("GET /users/%.0f/orders", pair{user, user}, n, "order")
	case choice == 4:
		c.ask("GET /users/%.0f/totals", pair{user, user}, n, "")
	case choice == 5:
		c.ask("GET /orders/%.0f", pick(c.orders), n, "order")
	case choice == 6:
		c.ask("POST /orders/%.0f/deliver", pick(c.orders), n, "order")
	case choice == 7:
		c.ask("POST /orders/%.0f/items", pick(c.orders), n, "item")
	case choice == 8:
		c.ask("POST /items/%.0f/notes", pick(c.items), n, "")
	default:
		c.ask("DELETE /items/%.0f", pick(c.items), n, "")
	}
	c.requests.Add(1)
}

// toRetry matches the errors after which nothing was written, and that the manual tells callers to retry during a move.
var toRetry = regexp.MustCompile(`Error (1213|1205|1412)|gene .*moved|ErrMoved`)

func (c *client) ask(request string, id pair, n int, kind string) {
	var answers [2]any
	var codes [2]int
	for side := 0; side < 2; side++ {
		handler, instances := c.twin, *c.instances.Load()
		if side == 1 {
			handler = instances[c.random.IntN(len(instances))]
		}
		method, path, _ := strings.Cut(fmt.Sprintf(request+"?n=%d", id[side], n), " ")
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(c.t.Context(), method, path, nil))
		if toRetry.MatchString(w.Body.String()) {
			c.retries.Add(1)
			side--
			continue
		}
		if codes[side] = w.Code; json.Unmarshal(w.Body.Bytes(), &answers[side]) != nil {
			answers[side] = w.Body.String()
		}
	}
	c.alike(kind, answers[0], answers[1])
	assert.Equal(c.t, []any{codes[0], answers[0]}, []any{codes[1], answers[1]}, "%s %v", request, id)
	assert.Less(c.t, codes[0], 500, answers[0])
}

// alike gives the twin's answer the shop's ids, times and order numbers. An id must always stand for the same one.
func (c *client) alike(kind string, twin, ours any) {
	if list, isList := twin.([]any); isList {
		others, _ := ours.([]any)
		for i := range min(len(list), len(others)) {
			c.alike(kind, list[i], others[i])
		}
	}
	row, _ := twin.(map[string]any)
	other, _ := ours.(map[string]any)
	if row == nil || other == nil || kind == "" {
		return
	}
	if id, has := row["ID"].(float64); has && c.ours[kind][id] == 0 {
		c.ours[kind][id], _ = other["ID"].(float64)
		rows := map[string]*[]pair{"order": &c.orders, "item": &c.items}[kind]
		*rows = append(*rows, pair{id, c.ours[kind][id]})
	}
	for name, value := range row {
		id, _ := value.(float64)
		switch name {
		case "CreatedAt", "UpdatedAt", "OrderNo":
			row[name] = other[name]
		case "ID", "OrderID", "ItemID":
			row[name] = c.ours[map[string]string{"ID": kind, "OrderID": "order", "ItemID": "item"}[name]][id]
		}
	}
	c.alike("item", row["Items"], other["Items"])
	c.alike("note", row["Notes"], other["Notes"])
}
