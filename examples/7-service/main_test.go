package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
)

func exercise(t *testing.T, configPath string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, listener, configPath) }()
	client := &http.Client{Transport: &http.Transport{}}
	call := func(status int, path, body string) []byte {
		t.Helper()
		method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""]
		request, err := http.NewRequest(method, "http://"+listener.Addr().String()+path, strings.NewReader(body))
		require.NoError(t, err)
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, status, response.StatusCode, "%s", answer)
		return answer
	}

	var created, found Order
	for user := 1; user <= 5; user++ {
		body := fmt.Sprintf(`{"order_no":"7","user_id":%d,"merchant_id":9,"items":[{"name":"茶 🍵","quantity":2}]}`, user)
		require.NoError(t, json.Unmarshal(call(201, "/orders", body), &created))
	}
	require.NoError(t, json.Unmarshal(call(200, "/orders/"+created.OrderNo.String(), ""), &found))
	require.Equal(t, []Item{{Name: "茶 🍵", Quantity: 2}}, found.Items)
	require.Contains(t, string(call(200, "/users/5/orders", "")), `"order_no":"`+created.OrderNo.String())
	require.JSONEq(t, `{"orders":[]}`, string(call(200, "/users/6/orders", "")))

	var users []int64
	for before := ""; before != "0"; {
		var p Page
		require.NoError(t, json.Unmarshal(call(200, "/merchants/9/orders?limit=2&before="+before, ""), &p))
		for _, order := range p.Orders {
			users = append(users, order.UserID)
		}
		before = p.Next.String()
	}
	require.Equal(t, []int64{5, 4, 3, 2, 1}, users)

	call(404, "/orders/"+(created.OrderNo+99).String(), "")
	call(400, "/orders/2.1E+18", "")
	call(400, "/users/1/orders?limit=0", "")
	call(400, "/orders", `{"user_id":1}`)
	require.Contains(t, string(call(200, "/metrics", "")), "shardgene_scatters_total 3")

	stop()
	require.NoError(t, <-ended)
}

func TestOnSQLite(t *testing.T) { exercise(t, "") }

func TestOnMySQL(t *testing.T) {
	server := testserver.StartMySQL(t)
	text := regexp.MustCompile(`\w+\.db`).ReplaceAllStringFunc(string(sqliteConfig),
		func(string) string { return `"` + server.NewDatabase(t) + `"` })
	path := filepath.Join(t.TempDir(), "mysql.yaml")
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(text, "sqlite", "mysql", 1)), 0o600))
	exercise(t, path)
}
