package main

func Example() {
	main()
	// Output:
	// first run: 1 2 3
	// restarted: 1001 1002 1003
}
