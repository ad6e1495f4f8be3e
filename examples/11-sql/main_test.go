package main

func Example() {
	main()
	// Output:
	// the number leads to user 37
	// a batch alone is refused: true
	// collected 2 numbers
	// all shards have 2299 cents
}
