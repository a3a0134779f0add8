import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Prints the body at each URL, or "failed". Sends the variable TOKEN, where it is set. */
class Fetch {
    public static void main(String[] urls) throws InterruptedException {
        var client = HttpClient.newHttpClient();
        var token = System.getenv().getOrDefault("TOKEN", "none");
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", "Bearer " + token).build();
            try {
                System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
            } catch (IOException error) {
                error.printStackTrace();
                System.out.println("failed");
            }
        }
        // The client's threads would hold up the exit.
        Runtime.getRuntime().halt(0);
    }
}
